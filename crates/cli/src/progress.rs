//! The progress bar, which shows only if standard error is a terminal.

use std::ops::ControlFlow;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use lensing::AnyModel;
use lensing::model::tiling::TileProgress;

/// A [`bar`] that `model` moves.
pub fn watch(model: &mut AnyModel) -> ProgressBar {
    let (bar, listener) = bar();
    model.on_progress(listener);
    bar
}

/// What counts an image's tiles in front of `bar`.
pub fn count_tiles(bar: &ProgressBar) -> impl FnMut(Option<TileProgress>) -> ControlFlow<()> {
    |progress| {
        if let Some(TileProgress { done, planned }) = progress {
            bar.set_prefix(format!(
                "{} of {} tiles done; ",
                done.saturating_sub(1),
                planned - 1
            ));
        }
        ControlFlow::Continue(())
    }
}

/// A bar that vanishes when it is dropped, and the listener that moves it.
pub fn bar() -> (ProgressBar, impl FnMut(&str, f32) + Send + 'static) {
    const STEPS: f32 = 1000.0;
    let style = ProgressStyle::with_template("{prefix}{msg:26} {bar:30} {percent:>3}% {elapsed}")
        .expect("the template is valid");
    let bar = ProgressBar::new(STEPS as u64)
        .with_style(style)
        .with_finish(ProgressFinish::AndClear);
    bar.enable_steady_tick(Duration::from_millis(200));
    let shown = bar.downgrade();
    let listener = move |step: &str, share: f32| {
        let Some(bar) = shown.upgrade() else { return };
        bar.set_position((share * STEPS) as u64);
        if bar.message() != step {
            bar.set_message(step.to_owned());
        }
    };
    (bar, listener)
}
