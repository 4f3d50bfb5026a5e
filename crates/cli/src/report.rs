//! Results as JSON and as a table. Scripts read the JSON, so a field is never renamed or removed.

use std::time::{Duration, Instant};

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use lensing::{Device, Image, Instance, Sam3, Segmentation, Timing};
use serde::Serialize;

use crate::printable;

#[derive(Clone, Copy, PartialEq, Eq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum MaskFormat {
    /// An 8-bit PNG of 0 and 255, in base64
    Png,
    /// COCO's uncompressed run lengths
    Rle,
    /// No masks, only their areas
    None,
}

/// What `segment` and `detect` print, which differ only in what they tell of an instance.
#[derive(Serialize)]
pub struct Report<'a, I> {
    pub width: u32,
    pub height: u32,
    pub input_size: usize,
    pub threshold: f32,
    pub mask_format: MaskFormat,
    pub device: String,
    pub results: Vec<PromptReport<'a, I>>,
    pub timing_ms: Milliseconds,
}

#[derive(Serialize)]
pub struct PromptReport<'a, I> {
    pub prompt: &'a str,
    pub presence: f32,
    pub num_instances: usize,
    pub instances: Vec<I>,
}

#[derive(Serialize)]
pub struct InstanceReport<'a> {
    score: f32,
    box_xyxy: [f32; 4],
    mask_area: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    mask_png: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    mask_rle: Option<RunLengths<'a>>,
}

#[derive(Serialize)]
struct RunLengths<'a> {
    /// Height, then width.
    size: [u32; 2],
    counts: &'a [u32],
}

#[derive(Serialize)]
pub struct Milliseconds {
    decode: f64,
    preprocess: f64,
    forward: f64,
    forward_per_prompt: f64,
    postprocess: f64,
    total: f64,
}

impl<'a> Report<'a, InstanceReport<'a>> {
    pub fn new(
        image: &Image,
        model: &Sam3,
        device: &Device,
        threshold: f32,
        mask_format: MaskFormat,
        results: &'a [Segmentation],
        decoding: Duration,
    ) -> Result<Self> {
        let started = Instant::now();
        let reports = results.iter().map(|result| PromptReport::new(result, mask_format)).collect::<Result<_>>()?;
        let timings: Vec<_> = results.iter().map(Segmentation::timing).collect();
        Ok(Self {
            width: image.width(),
            height: image.height(),
            input_size: model.input_size(),
            threshold,
            mask_format,
            device: device.name(),
            results: reports,
            timing_ms: Milliseconds::new(&timings, results.len(), decoding, started.elapsed()),
        })
    }
}

impl<'a> PromptReport<'a, InstanceReport<'a>> {
    fn new(result: &'a Segmentation, format: MaskFormat) -> Result<Self> {
        let report = |instance: &'a Instance| {
            let mask = instance.mask();
            let png = (format == MaskFormat::Png).then(|| mask.to_png()).transpose()?;
            let runs = RunLengths { size: [mask.height(), mask.width()], counts: mask.run_lengths() };
            Ok(InstanceReport {
                score: instance.score(),
                box_xyxy: instance.box_xyxy(),
                mask_area: mask.area(),
                mask_png: png.map(|png| BASE64_STANDARD.encode(png)),
                mask_rle: (format == MaskFormat::Rle).then_some(runs),
            })
        };
        let instances: Vec<_> = result.instances().iter().map(report).collect::<Result<_>>()?;
        Ok(Self { prompt: result.phrase(), presence: result.presence(), num_instances: instances.len(), instances })
    }
}

impl Milliseconds {
    pub fn new(timings: &[Timing], prompts: usize, decoding: Duration, encoding: Duration) -> Self {
        let sum = |part: fn(Timing) -> Duration| timings.iter().copied().map(part).sum::<Duration>();
        let (preprocess, forward) = (sum(|timing| timing.preprocess), sum(|timing| timing.image + timing.prompt));
        let postprocess = sum(|timing| timing.postprocess) + encoding;
        let in_ms = |time: Duration| time.as_micros() as f64 / 1000.0;
        Self {
            decode: in_ms(decoding),
            preprocess: in_ms(preprocess),
            forward: in_ms(forward),
            forward_per_prompt: in_ms(sum(|timing| timing.prompt) / prompts.max(1) as u32),
            postprocess: in_ms(postprocess),
            total: in_ms(decoding + preprocess + forward + postprocess),
        }
    }
}

/// A block for each phrase, with a line for each instance.
pub fn table(image: &Image, device: &Device, results: &[Segmentation]) -> String {
    let mut lines = vec![format!("{}x{} pixels, segmented on {}", image.width(), image.height(), device.name())];
    for result in results {
        let (phrase, count) = (printable(result.phrase()), result.instances().len());
        let noun = if count == 1 { "instance" } else { "instances" };
        lines.push(format!("\n{phrase}: {count} {noun}, presence {:.3}", result.presence()));
        if count > 0 {
            lines.push(format!("{:>7}{:>9}{:>9}{:>9}{:>9}{:>11}", "score", "x0", "y0", "x1", "y1", "mask area"));
        }
        for instance in result.instances() {
            let (score, [x0, y0, x1, y1], area) = (instance.score(), instance.box_xyxy(), instance.mask().area());
            lines.push(format!("{score:>7.3}{x0:>9.1}{y0:>9.1}{x1:>9.1}{y1:>9.1}{area:>11}"));
        }
    }
    lines.join("\n")
}
