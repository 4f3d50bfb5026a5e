//! The host's work before and after the network, which any thread can do while the device is busy.

use std::any::Any;
use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use lensing_media::Image;

use crate::{Error, Result};

/// Makes images ready for one model.
#[derive(Clone)]
pub struct Preparer(Arc<Prepare>);

type Prepare = dyn Fn(&Image) -> Result<Prepared> + Send + Sync;

/// An image as one model takes it. Clones share it.
#[derive(Clone)]
pub struct Prepared {
    width: u32,
    height: u32,
    input: Arc<dyn Any + Send + Sync>,
    extra_bytes: usize,
    spent: Duration,
    is_counted: Arc<AtomicBool>,
}

impl Preparer {
    /// For a model whose input takes the same memory for every image. Its tasks get that from [`Prepared::input`].
    pub fn new<T: Any + Send + Sync>(
        prepare: impl Fn(&Image) -> Result<T> + Send + Sync + 'static,
    ) -> Self {
        Self::growing(prepare, |_| 0)
    }

    /// For a model whose input grows with the image, to so many `bytes`.
    pub fn growing<T: Any + Send + Sync>(
        prepare: impl Fn(&Image) -> Result<T> + Send + Sync + 'static,
        bytes: fn(&T) -> usize,
    ) -> Self {
        Self(Arc::new(move |image| {
            let started = Instant::now();
            let input = prepare(image)?;
            Ok(Prepared {
                width: image.width(),
                height: image.height(),
                extra_bytes: bytes(&input),
                input: Arc::new(input),
                spent: started.elapsed(),
                is_counted: Arc::default(),
            })
        }))
    }

    /// Resizes and normalises `image`.
    pub fn prepare(&self, image: &Image) -> Result<Prepared> {
        (self.0)(image).map_err(|error| error.in_field("image"))
    }
}

impl Prepared {
    /// The original image's width.
    pub fn width(&self) -> u32 {
        self.width
    }

    /// The original image's height.
    pub fn height(&self) -> u32 {
        self.height
    }

    /// What the model's [`Preparer`] made.
    pub fn input<T: Any>(&self) -> Result<&T> {
        self.input
            .downcast_ref()
            .ok_or_else(|| Error::input("the image was prepared for another model"))
    }

    /// The memory that it holds, if that grows with the image. Otherwise 0.
    pub fn extra_bytes(&self) -> usize {
        self.extra_bytes
    }

    /// The times with which a request starts. Only the first request about an image counts its preparation.
    pub fn timing(&self) -> Timing {
        let is_first = !self.is_counted.swap(true, Ordering::Relaxed);
        Timing {
            preprocess: if is_first { self.spent } else { Duration::ZERO },
            ..Timing::default()
        }
    }
}

/// A result for which the device has done its part.
#[must_use]
pub struct Pending<T> {
    finish: Box<dyn FnOnce() -> T + Send>,
    pub(crate) is_saturated: bool,
}

impl<T: Send + 'static> Pending<T> {
    /// `finish` does the rest, such as enlarging masks.
    pub fn new(finish: impl FnOnce() -> T + Send + 'static) -> Self {
        Self {
            finish: Box::new(finish),
            is_saturated: false,
        }
    }

    /// A result for which nothing is left to do.
    pub fn ready(result: T) -> Self {
        Self::new(|| result)
    }

    /// Does the host's part.
    pub fn finish(self) -> T {
        (self.finish)()
    }
}

/// Results that are finished once the device is free. Past a few, the oldest is finished at once, since each may hold the
/// logits of hundreds of masks.
pub struct Backlog<T> {
    finished: Vec<T>,
    pending: VecDeque<Pending<T>>,
}

impl<T> Default for Backlog<T> {
    fn default() -> Self {
        Self {
            finished: Vec::new(),
            pending: VecDeque::new(),
        }
    }
}

impl<T: Send + 'static> Backlog<T> {
    const MAX_PENDING: usize = 8;

    /// Adds the next result.
    pub fn push(&mut self, result: Pending<T>) {
        self.pending.push_back(result);
        if self.pending.len() > Self::MAX_PENDING {
            self.finished
                .extend(self.pending.pop_front().map(Pending::finish));
        }
    }

    /// All results, in their order.
    pub fn finish(mut self) -> Vec<T> {
        self.finished
            .extend(self.pending.into_iter().map(Pending::finish));
        self.finished
    }
}

/// Wall-clock times of one prompt on this host. Loading weights and capturing graphs are in none of them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Timing {
    /// Resizing and tokenising.
    pub preprocess: Duration,
    /// The image encoder. Zero when the image is the previous prompt's.
    pub image: Duration,
    /// The rest of the network.
    pub prompt: Duration,
    /// Enlarging the masks.
    pub postprocess: Duration,
}

impl std::ops::AddAssign for Timing {
    fn add_assign(&mut self, other: Self) {
        self.preprocess += other.preprocess;
        self.image += other.image;
        self.prompt += other.prompt;
        self.postprocess += other.postprocess;
    }
}

/// Does `work`, and adds its time to `spent`.
pub fn timed<T>(spent: &mut Duration, work: impl FnOnce() -> T) -> T {
    let started = Instant::now();
    let result = work();
    *spent += started.elapsed();
    result
}
