//! Runs the network's graphs, capturing each when it is first needed.

use std::sync::Arc;
use std::time::{Duration, Instant};

use lensing_graph::{Backend, Capture, Input, Outputs, Recent, Result, Stages};

use crate::network::{Held, Network, Step};

/// Enough for a few sizes of image and of question. Each keeps its tables, states and working memory on the device.
const REMEMBERED_CAPTURES: usize = 8;

pub type Listener = Box<dyn FnMut(&str, f32) + Send>;

pub struct Runner {
    pub network: Network,
    pub backend: Arc<dyn Backend>,
    pub listener: Listener,
    captures: Recent<(Step, Stages), (Box<dyn Capture>, Held)>,
}

impl Runner {
    pub fn new(network: Network, backend: Arc<dyn Backend>) -> Self {
        Self { network, backend, listener: Box::new(|_, _| ()), captures: Recent::new(REMEMBERED_CAPTURES) }
    }

    /// The capture of `step`, and the listener, since both are borrowed from here.
    pub fn capture(&mut self, step: Step, stages: Stages) -> Result<(&mut Box<dyn Capture>, &mut Listener)> {
        let (capture, _) = self.captures.get_or_make((step, stages), || {
            (self.listener)(&format!("loading the {step}"), 0.0);
            let (graph, held) = self.network.graph(step)?;
            self.backend.capture(&graph, stages).map(|capture| (capture, held))
        })?;
        Ok((capture, &mut self.listener))
    }

    /// Whether it still has a capture of `step`, and so the states that this left.
    pub fn holds(&self, step: Step) -> bool {
        self.captures.iter().any(|((known, _), _)| *known == step)
    }

    /// Runs `step`, which the listener is told is `doing`.
    pub fn run(
        &mut self,
        (step, stages): (Step, Stages),
        doing: &str,
        inputs: &[Input],
        spent: &mut Duration,
    ) -> Result<Outputs> {
        let (capture, listener) = self.capture(step, stages)?;
        timed(spent, || capture.run(inputs, &mut |share| listener(doing, share)))
    }
}

pub fn timed<T>(spent: &mut Duration, work: impl FnOnce() -> T) -> T {
    let (start, result) = (Instant::now(), work());
    *spent += start.elapsed();
    result
}
