//! The cache of captures: each of a network's graphs is captured when it is first needed.

use std::fmt::Display;
use std::hash::Hash;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use lensing_graph::{Backend, Capture, Graph, Input, Outputs, Result, Stages};
use lru::LruCache;

use crate::{Listener, Role, Workload, timed};

/// Weights, and the graphs that can be built of them.
pub trait Network: Send {
    /// Names one graph, with all that its shapes depend on. It prints as a noun, such as "image encoder".
    type Pass: Copy + Eq + Hash + Display + Send;

    /// Builds the graph of `pass`.
    fn graph(&self, pass: Self::Pass) -> Result<Graph>;

    /// What must live as long as a capture of `pass`. It is asked for before the graph is built.
    fn hold(&mut self, _pass: Self::Pass) -> Box<dyn Send> {
        Box::new(())
    }
}

/// A network on a backend, with its most recently used captures.
pub struct Session<N: Network> {
    /// What builds the graphs.
    pub network: N,
    /// What is told of loading and of running.
    pub listener: Listener,
    backend: Arc<dyn Backend>,
    captures: LruCache<(N::Pass, Stages), Captured>,
}

struct Captured {
    capture: Box<dyn Capture>,
    _held: Box<dyn Send>,
}

impl<N: Network> Session<N> {
    /// A session that keeps up to `capacity` captures, each with its tables and working memory on the device.
    pub fn new(network: N, backend: Arc<dyn Backend>, capacity: usize) -> Self {
        Self {
            network,
            listener: Box::new(|_, _| ()),
            backend,
            captures: LruCache::new(NonZeroUsize::new(capacity).unwrap_or(NonZeroUsize::MIN)),
        }
    }

    /// For [`Model::workloads`](crate::Model::workloads): the graph of each of `passes`, in its role.
    pub fn workloads(
        &self,
        passes: impl IntoIterator<Item = (N::Pass, Role)>,
    ) -> Result<Vec<Workload>> {
        let workload = |(pass, role)| Ok(Workload::new(pass, role, self.network.graph(pass)?));
        passes.into_iter().map(workload).collect()
    }

    /// For [`Track::frame_workloads`](crate::track::Track::frame_workloads): `passes` come with how often each runs.
    pub fn frame_workloads(
        &self,
        passes: impl IntoIterator<Item = (N::Pass, usize)>,
    ) -> Result<Vec<(Workload, usize)>> {
        let workload = |(pass, runs)| {
            Ok((
                Workload::new(pass, Role::Image, self.network.graph(pass)?),
                runs,
            ))
        };
        passes.into_iter().map(workload).collect()
    }

    /// Captures each of `passes` now.
    pub fn warm_up(&mut self, passes: impl IntoIterator<Item = N::Pass>) -> Result<()> {
        for pass in passes {
            self.capture(pass, Stages::Skip)?;
        }
        Ok(())
    }

    /// Runs `pass`, and adds the time that this took, apart from capturing, to `spent`.
    pub fn run(
        &mut self,
        pass: N::Pass,
        stages: Stages,
        inputs: &[Input],
        spent: &mut Duration,
    ) -> Result<Outputs> {
        self.run_as(&format!("running the {pass}"), pass, stages, inputs, spent)
    }

    /// [`Session::run`], which the listener is told is `step`.
    pub fn run_as(
        &mut self,
        step: &str,
        pass: N::Pass,
        stages: Stages,
        inputs: &[Input],
        spent: &mut Duration,
    ) -> Result<Outputs> {
        let (capture, listener) = self.capture(pass, stages)?;
        timed(spent, || {
            capture.run(inputs, &mut |share| listener(step, share))
        })
    }

    /// Whether it still has a capture of `pass`, and so what that holds.
    pub fn holds(&self, pass: N::Pass) -> bool {
        self.captures.iter().any(|((known, _), _)| *known == pass)
    }

    /// For [`Model::buffers`](crate::Model::buffers). The last used comes last.
    pub fn buffers(&self) -> Vec<(String, String)> {
        let hashes = self
            .captures
            .iter()
            .rev()
            .map(|((pass, _), known)| (pass.to_string(), known.capture.plan().hash));
        hashes.filter(|(_, hash)| !hash.is_empty()).collect()
    }

    /// The capture of `pass`, and the listener, since both are borrowed from here.
    fn capture(
        &mut self,
        pass: N::Pass,
        stages: Stages,
    ) -> Result<(&mut Box<dyn Capture>, &mut Listener)> {
        let captured = self.captures.try_get_or_insert_mut((pass, stages), || {
            (self.listener)(&format!("loading the {pass}"), 0.0);
            let _held = self.network.hold(pass);
            let capture = self.backend.capture(&self.network.graph(pass)?, stages)?;
            Result::<_>::Ok(Captured { capture, _held })
        })?;
        Ok((&mut captured.capture, &mut self.listener))
    }
}
