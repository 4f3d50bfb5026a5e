//! Three frames at a time: one is decoded and prepared, one is on the device, and the caller finishes one.

use std::sync::mpsc::{Receiver, RecvTimeoutError, sync_channel};
use std::thread::{JoinHandle, spawn};
use std::time::Duration;

use anyhow::{Result, anyhow};
use lensing_imaging::Image;

use crate::Frame;

const BETWEEN_LOOKS_AT_STOP: Duration = Duration::from_millis(50);

/// Each frame with what the device gave for it, in order. The first error is the last item.
///
/// Dropping it does not wait for the device, whose frame may take minutes.
pub struct Pipeline<R> {
    results: Receiver<Result<(Frame, R)>>,
    threads: Vec<JoinHandle<()>>,
}

impl<R: Send + 'static> Pipeline<R> {
    /// `prepare` and `run` get a thread each.
    pub fn start<P: Send + 'static>(
        frames: impl Iterator<Item = Result<Frame>> + Send + 'static,
        mut prepare: impl FnMut(&Image) -> Result<P> + Send + 'static,
        mut run: impl FnMut(P) -> Result<R> + Send + 'static,
    ) -> Self {
        let (prepared, preparing) = stage(frames, move |frame| prepare(&frame.image).map(|input| (frame, input)));
        let (results, running) = stage(prepared, move |(frame, input)| Ok((frame, run(input)?)));
        Self { results, threads: vec![running, preparing] }
    }

    /// None at the end, and as soon as `stop` holds.
    pub fn next(&mut self, stop: impl Fn() -> bool) -> Result<Option<(Frame, R)>> {
        while !stop() {
            match self.results.recv_timeout(BETWEEN_LOOKS_AT_STOP) {
                Ok(result) => return result.map(Some),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => {
                    let joined = self.threads.drain(..).try_for_each(JoinHandle::join);
                    return joined.map(|()| None).map_err(|_| anyhow!("lensing failed; the cause is printed above"));
                }
            }
        }
        Ok(None)
    }
}

/// Does `work` on each item, one ahead of whoever receives, up to the first error.
fn stage<A, B: Send + 'static>(
    items: impl IntoIterator<Item = Result<A>> + Send + 'static,
    mut work: impl FnMut(A) -> Result<B> + Send + 'static,
) -> (Receiver<Result<B>>, JoinHandle<()>) {
    let (sender, receiver) = sync_channel(1);
    let thread = spawn(move || {
        for result in items.into_iter().map(|item| item.and_then(&mut work)) {
            let failed = result.is_err();
            if sender.send(result).is_err() || failed {
                break;
            }
        }
    });
    (receiver, thread)
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc::channel;

    use super::*;

    fn frames(count: u8) -> impl Iterator<Item = Result<Frame>> {
        (0..count).map(|number| {
            let image = Image::from_rgb(1, 1, vec![number; 3])?;
            Ok(Frame { image, seconds: number.into(), decoding: Duration::ZERO, damage: None })
        })
    }

    #[test]
    fn the_next_frame_is_prepared_while_this_one_runs() {
        let (tell, prepared) = channel();
        let prepare = move |image: &Image| Ok(tell.send(image.rgb()[0]).map(|()| image.rgb()[0])?);
        // No frame but the last ends before the next has been prepared.
        let run = move |number: u8| {
            while number < 4 && prepared.recv_timeout(Duration::from_secs(60))? <= number {}
            Ok(number)
        };
        let mut pipeline = Pipeline::start(frames(5), prepare, run);
        let results = std::iter::from_fn(|| pipeline.next(|| false).unwrap());
        assert_eq!(results.map(|(_, number)| number).collect::<Vec<_>>(), [0, 1, 2, 3, 4]);
    }

    #[test]
    fn a_failure_or_a_panic_of_the_device_comes_after_the_frames_before_it() {
        let failures: [fn() -> Result<()>; 2] = [|| Err(anyhow!("it failed")), || panic!("a bug")];
        for fail in failures {
            let run = move |number: u8| if number == 1 { fail() } else { Ok(()) };
            let mut pipeline = Pipeline::start(frames(9), |image| Ok(image.rgb()[0]), run);
            assert!(pipeline.next(|| false).unwrap().is_some());
            assert!(pipeline.next(|| false).unwrap_err().to_string().contains("failed"));
        }
    }
}
