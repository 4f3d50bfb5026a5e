//! Tensors that outlive a graph: constants and states. Backends key their storage by these handles' ids.

use std::any::Any;
use std::collections::HashMap;
use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError, Weak};

use crate::ir::Origin;
use crate::{Error, Result, Shape};

struct Identity {
    id: u64,
    name: String,
    shape: Shape,
}

impl Identity {
    fn new(name: String, shape: Shape) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        Self {
            id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
            name,
            shape,
        }
    }
}

struct Recipe {
    identity: Identity,
    produce: Arc<dyn Fn() -> Result<Vec<f32>> + Send + Sync>,
    /// How many values `produce` goes through.
    work: usize,
    variants: Mutex<HashMap<String, Constant>>,
}

/// Weights or a table. Clones are the same constant, which a backend stores once for all its captures.
#[derive(Clone)]
pub struct Constant(Arc<Recipe>, Option<Origin>);

impl Constant {
    /// A constant with the given row-major values.
    pub fn new(name: impl Into<String>, shape: Shape, values: Vec<f32>) -> Self {
        Self::lazy(name, shape, move || values.clone())
    }

    /// A constant whose values are made only when a backend asks, so that a model is never in memory all at once.
    pub fn lazy(
        name: impl Into<String>,
        shape: Shape,
        produce: impl Fn() -> Vec<f32> + Send + Sync + 'static,
    ) -> Self {
        Self::try_lazy(name, shape, move || Ok(produce()))
    }

    /// [`Constant::lazy`] for values that may not be there, such as those made from [`Constant::read`].
    pub fn try_lazy(
        name: impl Into<String>,
        shape: Shape,
        produce: impl Fn() -> Result<Vec<f32>> + Send + Sync + 'static,
    ) -> Self {
        Self::from_recipe(name.into(), shape, shape.elements(), produce)
    }

    fn from_recipe(
        name: String,
        shape: Shape,
        work: usize,
        produce: impl Fn() -> Result<Vec<f32>> + Send + Sync + 'static,
    ) -> Self {
        let recipe = Recipe {
            identity: Identity::new(name, shape),
            produce: Arc::new(produce),
            work,
            variants: Mutex::default(),
        };
        Self(Arc::new(recipe), None)
    }

    /// Its values as `change` turns them into `shape`. Asking again for the same `recipe` gives the same constant, which
    /// lasts as long as this one.
    pub(crate) fn variant(
        &self,
        recipe: String,
        shape: Shape,
        change: impl Fn(Vec<f32>) -> Vec<f32> + Send + Sync + 'static,
    ) -> Self {
        self.variant_with(&[], recipe, shape, move |values, _| change(values))
    }

    /// [`Self::variant`] for a `change` that also takes the values of `others`.
    pub(crate) fn variant_with(
        &self,
        others: &[&Self],
        recipe: String,
        shape: Shape,
        change: impl Fn(Vec<f32>, &[Vec<f32>]) -> Vec<f32> + Send + Sync + 'static,
    ) -> Self {
        let mut variants = self
            .0
            .variants
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        let ids: Vec<_> = others.iter().map(|other| other.id()).collect();
        let make = || {
            let origin = self.origin().and_then(|own| {
                let with = |origin, other: &&Self| Some(Origin::of((origin, other.origin()?)));
                others.iter().try_fold(Origin::of((&recipe, own)), with)
            });
            // To hold the constants themselves would keep all alive for ever.
            let own = self.0.produce.clone();
            let others: Vec<_> = others.iter().map(|other| other.0.produce.clone()).collect();
            let produce = move || {
                let others: Result<Vec<_>> = others.iter().map(|produce| produce()).collect();
                Ok(change(own()?, &others?))
            };
            let work = self.0.work.max(shape.elements());
            Self::from_recipe(self.name().into(), shape, work, produce).with_origin(origin)
        };
        variants
            .entry(format!("{recipe} {ids:?}"))
            .or_insert_with(make)
            .clone()
    }

    pub(crate) fn with_origin(self, origin: Option<Origin>) -> Self {
        Self(self.0, origin)
    }

    /// Its name, for messages.
    pub fn name(&self) -> &str {
        &self.0.identity.name
    }

    /// Its size.
    pub fn shape(&self) -> Shape {
        self.0.identity.shape
    }

    /// Its row-major values, made anew on each call.
    ///
    /// Fails if one is NaN, if it comes from weights that are not finite, or if their file has changed.
    ///
    /// # Panics
    /// If the values that it was given do not fill its shape.
    pub fn read(&self) -> Result<Vec<f32>> {
        let values = (self.0.produce)()?;
        assert_eq!(
            values.len(),
            self.shape().elements(),
            "the values of {self:?} do not fill it"
        );
        if values
            .iter()
            .fold(false, |found, value| found | value.is_nan())
        {
            return Err(Error::NonFiniteTensor {
                name: self.name().into(),
            });
        }
        Ok(values)
    }

    /// What [`Constant::read`] gives, or NaN throughout if that fails. No backend takes a constant made of those.
    pub fn values(&self) -> Vec<f32> {
        self.read()
            .unwrap_or_else(|_| vec![f32::NAN; self.shape().elements()])
    }
}

impl fmt::Debug for Constant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.name(), self.shape())
    }
}

/// A tensor that stays on the device, written by one capture and read by others. Clones are the same state.
#[derive(Clone)]
pub struct State {
    identity: Arc<Identity>,
    is_bfp8_eligible: bool,
    pub(crate) is_rounded: bool,
}

impl State {
    /// A state in which nothing is stored yet.
    pub fn new(name: impl Into<String>, shape: Shape) -> Self {
        Self {
            identity: Arc::new(Identity::new(name.into(), shape)),
            is_bfp8_eligible: false,
            is_rounded: false,
        }
    }

    /// A further state like this one, in which nothing is stored yet. A run can [bind](crate::Input::Bind) it.
    #[must_use]
    pub fn another(&self) -> Self {
        Self {
            is_bfp8_eligible: self.is_bfp8_eligible,
            is_rounded: self.is_rounded,
            ..Self::new(self.name(), self.shape())
        }
    }

    /// A state that a device opened as `fast` may keep in bfp8, as it does wide hidden layers.
    pub fn bfp8_eligible(name: impl Into<String>, shape: Shape) -> Self {
        Self {
            is_bfp8_eligible: true,
            ..Self::new(name, shape)
        }
    }

    /// A state that even the CPU reference rounds to bf16, for a model whose own code does.
    pub fn rounded(name: impl Into<String>, shape: Shape) -> Self {
        Self {
            is_rounded: true,
            ..Self::new(name, shape)
        }
    }

    /// Whether it was made by [`State::bfp8_eligible`].
    pub fn is_bfp8_eligible(&self) -> bool {
        self.is_bfp8_eligible
    }

    /// Its name, for messages.
    pub fn name(&self) -> &str {
        &self.identity.name
    }

    /// Its size.
    pub fn shape(&self) -> Shape {
        self.identity.shape
    }
}

impl PartialEq for State {
    fn eq(&self, other: &Self) -> bool {
        self.id() == other.id()
    }
}

impl Eq for State {}

impl fmt::Debug for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.name(), self.shape())
    }
}

/// What a backend keys the storage of a constant or a state by.
pub trait Handle {
    /// A number that no other constant or state of this process has.
    fn id(&self) -> u64;

    /// A handle that does not keep it alive.
    fn downgrade(&self) -> WeakHandle;
}

impl Handle for Constant {
    fn id(&self) -> u64 {
        self.0.identity.id
    }

    fn downgrade(&self) -> WeakHandle {
        WeakHandle(Arc::<Recipe>::downgrade(&self.0))
    }
}

impl Handle for State {
    fn id(&self) -> u64 {
        self.identity.id
    }

    fn downgrade(&self) -> WeakHandle {
        WeakHandle(Arc::<Identity>::downgrade(&self.identity))
    }
}

/// What a cache on disk keys a constant by.
pub trait HasOrigin {
    /// None if only its values can tell it from another constant.
    fn origin(&self) -> Option<Origin>;

    /// How many values must be gone through to make it. A small constant may come from a large one.
    fn work(&self) -> usize;
}

impl HasOrigin for Constant {
    fn origin(&self) -> Option<Origin> {
        self.1
    }

    fn work(&self) -> usize {
        self.0.work
    }
}

/// Tells a backend when nobody can name a constant or a state any more, so that its storage can go.
#[derive(Clone, Debug)]
pub struct WeakHandle(Weak<dyn Any + Send + Sync>);

impl WeakHandle {
    /// Whether some clone of the constant or state still exists.
    pub fn is_alive(&self) -> bool {
        self.0.strong_count() > 0
    }
}
