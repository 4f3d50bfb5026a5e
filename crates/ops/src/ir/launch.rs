//! One run of a kernel on the whole grid, with all that it reads and writes.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use lensing_chip::abi::kernels::Tensor;
use lensing_chip::abi::{Command, Kernel};

use super::{PatchPoint, PatchValue, TensorId, Value};
use crate::precision::Fidelity;

/// A rectangle of a tensor's pages.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Block {
    pub rows: Range<usize>,
    pub cols: Range<usize>,
}

impl Block {
    pub fn pages(&self) -> usize {
        self.rows.len() * self.cols.len()
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Mode {
    Read,
    /// Fills the tensor, or only this part of it.
    Write(Option<Block>),
    /// Reads the tensor, and changes some of it in place.
    Update,
}

/// A launch's use of a tensor.
#[derive(Clone, Debug)]
pub struct Access {
    pub value: Value,
    pub mode: Mode,
    /// Where the arguments hold the tensor's descriptor. Streamed weights have none.
    pub offset: Option<usize>,
}

impl Access {
    pub fn reads(&self) -> bool {
        matches!(self.mode, Mode::Read | Mode::Update)
    }

    /// Whether the tensor is a result of the launch.
    pub fn fills(&self) -> bool {
        matches!(self.mode, Mode::Write(_))
    }
}

/// The arithmetic and traffic that a launch cannot do without.
#[derive(Clone, Copy, Debug, Default)]
pub struct Demand {
    /// The multiplications that the op stands for, without padding.
    pub macs: usize,
    /// The same, each counted once for every fidelity phase.
    pub phase_macs: usize,
    /// Whether it reads only as much of an operand as it writes.
    pub picks: bool,
    /// Whether a run's inputs may spare it most of its work.
    pub stops_early: bool,
}

/// What a kernel can fetch before its launch starts.
#[derive(Clone, Debug)]
pub struct EarlyReads {
    pub reads: Vec<TensorId>,
    /// The part of its scratch memory that they fill, as addresses in L1.
    pub bytes: Range<usize>,
}

#[derive(Clone, Debug)]
pub struct Launch {
    pub layer: Arc<str>,
    pub kernel: &'static str,
    /// What is fused into it and how it is split, in words.
    pub detail: String,
    /// Its arguments, with zeros for the tensors' descriptors.
    pub command: Command,
    /// `encode` fills in a descriptor for each of these, so a kernel cannot reach any other tensor.
    pub accesses: Vec<Access>,
    pub patch_points: Vec<PatchPoint>,
    /// What it uses at the start of each core's arena.
    pub scratch_bytes: usize,
    /// Whether it moves less if its result has the layout of its operands of the same size.
    pub keeps_layout: bool,
    pub early: Option<EarlyReads>,
    pub demand: Demand,
}

impl Launch {
    pub fn reads(&self) -> impl DoubleEndedIterator<Item = Value> {
        self.accesses
            .iter()
            .filter(|access| access.reads())
            .map(|access| access.value)
    }

    pub fn results(&self) -> impl Iterator<Item = Value> {
        self.accesses
            .iter()
            .filter(|access| access.fills())
            .map(|access| access.value)
    }

    /// The result that reports show.
    pub fn first_result(&self) -> Value {
        self.results().next().expect("every kernel has a result")
    }

    pub fn runs<K: Kernel>(&self) -> bool {
        self.command.kernel == K::ID
    }
}

impl fmt::Display for Launch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} in {}", self.kernel, self.layer)
    }
}

/// A launch of the kernel that takes `K`. Each tensor is declared with the field that describes it.
#[must_use]
pub struct LaunchBuilder<K> {
    args: K,
    launch: Launch,
}

impl<K: Kernel> LaunchBuilder<K> {
    pub fn new(layer: Arc<str>, args: K, scratch_bytes: usize) -> Self {
        let launch = Launch {
            layer,
            kernel: K::NAME,
            detail: String::new(),
            command: Command::new(&args),
            accesses: Vec::new(),
            patch_points: Vec::new(),
            scratch_bytes,
            keeps_layout: false,
            early: None,
            demand: Demand::default(),
        };
        Self { args, launch }
    }

    fn offset_of<Field>(&self, field: impl FnOnce(&K) -> &Field) -> usize {
        std::ptr::from_ref(field(&self.args)).addr() - std::ptr::from_ref(&self.args).addr()
    }

    pub fn access(mut self, value: Value, mode: Mode, field: impl FnOnce(&K) -> &Tensor) -> Self {
        let offset = Some(self.offset_of(field));
        self.launch.accesses.push(Access {
            value,
            mode,
            offset,
        });
        self
    }

    /// An operand that is absent leaves its field all zeros.
    pub fn read(self, value: impl Into<Option<Value>>, field: impl FnOnce(&K) -> &Tensor) -> Self {
        match value.into() {
            Some(value) => self.access(value, Mode::Read, field),
            None => self,
        }
    }

    /// Weights that reach the kernel through the program's stream.
    pub fn read_streamed(mut self, value: Value) -> Self {
        self.launch.accesses.push(Access {
            value,
            mode: Mode::Read,
            offset: None,
        });
        self
    }

    pub fn write(self, value: Value, field: impl FnOnce(&K) -> &Tensor) -> Self {
        self.access(value, Mode::Write(None), field)
    }

    /// Has each run put `value`, if there is one, into `field`.
    pub fn patch(
        mut self,
        value: impl Into<Option<PatchValue>>,
        field: impl FnOnce(&K) -> &u32,
    ) -> Self {
        if let Some(value) = value.into() {
            let offset = self.offset_of(field);
            self.launch.patch_points.push(PatchPoint { offset, value });
        }
        self
    }

    pub fn detail(mut self, detail: impl Into<String>) -> Self {
        self.launch.detail = detail.into();
        self
    }

    /// Counts `macs` further multiplications.
    pub fn multiplies(mut self, macs: usize, fidelity: Fidelity) -> Self {
        self.launch.demand.macs += macs;
        self.launch.demand.phase_macs += macs * fidelity.phases() as usize;
        self
    }

    /// See [`Demand::picks`].
    pub fn picks(mut self) -> Self {
        self.launch.demand.picks = true;
        self
    }

    /// See [`Demand::stops_early`].
    pub fn stops_early(mut self, stops_early: bool) -> Self {
        self.launch.demand.stops_early = stops_early;
        self
    }

    /// See [`Launch::keeps_layout`].
    pub fn keeps_layout(mut self, keeps_layout: bool) -> Self {
        self.launch.keeps_layout = keeps_layout;
        self
    }

    pub fn early(mut self, early: EarlyReads) -> Self {
        self.launch.early = Some(early);
        self
    }

    pub fn finish(self) -> Launch {
        self.launch
    }
}

/// The struct or field that starts `offset` bytes into a command's arguments.
pub fn arguments_mut<T: bytemuck::Pod>(command: &mut Command, offset: usize) -> &mut T {
    let bytes = bytemuck::bytes_of_mut(&mut command.arguments);
    bytemuck::from_bytes_mut(&mut bytes[offset..][..size_of::<T>()])
}
