//! A video's tracks as files, which are written frame by frame.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::str::FromStr;

use anyhow::{Context, Result, ensure};
use lensing::track::{TrackedFrame, TrackedObject};
use lensing::{Clicks, Image};
use serde_json::json;

use super::coco::{self, CocoAnnotation};
use super::yolo;
use crate::ObjectLabel;
use crate::label::log::cannot_write;
use crate::text::tidy;

const MOT: &str = "mot.txt";
const DAVIS: &str = "davis";
const TRACK_IDS: &str = "track-ids";
/// COCO's file until it is complete.
const COCO_DRAFT: &str = "annotations.json.part";
/// DAVIS marks with 255 the pixels that are not to be scored.
const MAX_DAVIS_ID: u64 = 254;

/// One form in which tracks can be written.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TrackFormat {
    /// MOTChallenge's text, with a line for each box.
    Mot,
    /// An indexed PNG for each frame, whose pixels are ids.
    Davis,
    /// COCO's annotations with `track_id`, and the frames.
    Coco,
    /// YOLO's tree with boxes, and the ids beside it.
    Yolo,
    /// The same with polygons.
    YoloSeg,
}

impl TrackFormat {
    /// The names by which they are parsed.
    pub const NAMES: [&str; 5] = ["mot", "davis", "coco", "yolo", "yolo-seg"];
}

impl FromStr for TrackFormat {
    type Err = anyhow::Error;

    fn from_str(name: &str) -> Result<Self> {
        let place = Self::NAMES
            .iter()
            .position(|known| known.eq_ignore_ascii_case(name));
        Ok([
            Self::Mot,
            Self::Davis,
            Self::Coco,
            Self::Yolo,
            Self::YoloSeg,
        ][place.context("there is no such format")?])
    }
}

/// What is to be exported, once it is known that it can be.
pub struct TrackSet {
    out: PathBuf,
    formats: Vec<TrackFormat>,
    classes: Vec<String>,
    /// Added to every id, since these formats count from 1.
    id_offset: u64,
}

impl TrackSet {
    /// For a video that is tracked for `phrases`, or else for objects with the `clicked` ids. Nothing is written yet.
    pub fn new(
        out: &Path,
        formats: &[TrackFormat],
        phrases: &[String],
        clicked: &[u32],
    ) -> Result<Self> {
        let is_free = match out.read_dir() {
            Ok(mut entries) => entries.next().is_none(),
            Err(error) => error.kind() == std::io::ErrorKind::NotFound,
        };
        ensure!(
            is_free,
            "{} exists, and is no empty folder; move it away, or choose another --out",
            out.display()
        );
        ensure!(
            !(formats.contains(&TrackFormat::Yolo) && formats.contains(&TrackFormat::YoloSeg)),
            "yolo and yolo-seg write the same files; give one"
        );
        let mut classes: Vec<String> = phrases.iter().map(|phrase| tidy(phrase)).collect();
        if classes.is_empty() {
            classes.push(Clicks::PHRASE.into());
        }
        let set = Self {
            out: out.into(),
            formats: formats.to_vec(),
            classes,
            id_offset: u64::from(!phrases.is_empty() || clicked.contains(&0)),
        };
        for &id in clicked {
            set.number(id)?;
        }
        fs::create_dir_all(out).with_context(|| cannot_write(out))?;
        Ok(set)
    }

    fn has(&self, format: TrackFormat) -> bool {
        self.formats.contains(&format)
    }

    /// What the files call the object `id`.
    fn number(&self, id: u32) -> Result<u64> {
        let number = u64::from(id) + self.id_offset;
        ensure!(
            number <= MAX_DAVIS_ID || !self.has(TrackFormat::Davis),
            "the id {id} does not fit DAVIS's PNGs, which hold {MAX_DAVIS_ID} objects; choose another format"
        );
        Ok(number)
    }

    fn put(&self, name: &str, contents: &[u8]) -> Result<()> {
        let path = self.out.join(name);
        let written =
            fs::create_dir_all(path.with_file_name("")).and_then(|()| fs::write(&path, contents));
        written.with_context(|| cannot_write(&path))
    }

    fn append(&self, name: &str, fill: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
        let path = self.out.join(name);
        let append = || {
            let mut out = BufWriter::new(File::options().create(true).append(true).open(&path)?);
            fill(&mut out)?;
            anyhow::Ok(out.flush()?)
        };
        append().with_context(|| cannot_write(&path))
    }
}

/// A [`TrackSet`] under way.
pub struct TrackExports {
    set: TrackSet,
    model: String,
    device: String,
    frames: usize,
    size: [u32; 2],
    annotations: usize,
}

fn stem(frame: usize) -> String {
    format!("{frame:05}")
}

impl TrackExports {
    /// The files name the `model` and the `device` that labelled them.
    pub fn begin(set: TrackSet, model: &str, device: &str) -> Self {
        Self {
            set,
            model: model.into(),
            device: device.into(),
            frames: 0,
            size: [0; 2],
            annotations: 0,
        }
    }

    /// Writes the next frame.
    pub fn add(&mut self, image: &Image, tracked: &TrackedFrame) -> Result<()> {
        let (set, frame) = (&self.set, self.frames);
        let label = |object: &TrackedObject| {
            let [left, top, right, bottom] = object.box_xyxy.map(f64::from);
            let label = ObjectLabel {
                class: object.phrase.unwrap_or(0),
                score: object.score,
                box_xywh: [left, top, right - left, bottom - top],
                mask: object.mask.clone(),
            };
            Ok((set.number(object.id)?, label))
        };
        let in_view = tracked
            .objects
            .iter()
            .filter(|object| object.mask.area() > 0);
        let labels: Vec<_> = in_view.map(label).collect::<Result<_>>()?;
        let is_yolo = set.has(TrackFormat::Yolo) || set.has(TrackFormat::YoloSeg);
        let has_frames = is_yolo || set.has(TrackFormat::Coco);
        let jpeg = if has_frames {
            lensing_media::encode_fine_jpeg(image)?
        } else {
            Vec::new()
        };
        let stem = stem(frame);

        if set.has(TrackFormat::Mot) {
            set.append(MOT, |out| {
                Ok(out.write_all(mot_lines(frame, &labels).as_bytes())?)
            })?;
        }
        if set.has(TrackFormat::Davis) {
            set.put(
                &format!("{DAVIS}/{stem}.png"),
                &indexed_png(image, &labels)?,
            )?;
        }
        if is_yolo {
            let line =
                |(_, label): &(u64, ObjectLabel)| yolo::line(label, set.has(TrackFormat::YoloSeg));
            let lines: String = labels.iter().map(line).collect();
            let ids: String = labels.iter().map(|(id, _)| format!("{id}\n")).collect();
            set.put(
                &format!("{}/train/{stem}.txt", yolo::LABELS),
                lines.as_bytes(),
            )?;
            set.put(&format!("{TRACK_IDS}/train/{stem}.txt"), ids.as_bytes())?;
            set.put(&format!("{}/train/{stem}.jpg", yolo::IMAGES), &jpeg)?;
        }
        if set.has(TrackFormat::Coco) {
            set.put(&format!("{}/{stem}.jpg", coco::IMAGES), &jpeg)?;
            set.append(COCO_DRAFT, |out| {
                if frame == 0 {
                    write!(out, "{{\"annotations\": [")?;
                }
                for ((track_id, label), id) in labels.iter().zip(self.annotations + 1..) {
                    let annotation = CocoAnnotation::new(id, frame + 1, label, Some(*track_id));
                    coco::element(out, id, &annotation)?;
                }
                Ok(())
            })?;
        }
        self.frames += 1;
        self.annotations += labels.len();
        self.size = [image.width(), image.height()];
        Ok(())
    }

    /// Completes the files with the frames that were added.
    pub fn finish(self) -> Result<()> {
        let set = &self.set;
        if self.frames == 0 {
            return Ok(());
        }
        if set.has(TrackFormat::Yolo) || set.has(TrackFormat::YoloSeg) {
            // Neighbouring frames are too alike for some to judge what the others have taught.
            set.put(
                yolo::DATA,
                yolo::data(&set.classes, &self.device, false).as_bytes(),
            )?;
        }
        if set.has(TrackFormat::Coco) {
            set.append(COCO_DRAFT, |out| self.end_coco(out))?;
            let path = set.out.join(coco::FILE);
            fs::rename(set.out.join(COCO_DRAFT), &path).with_context(|| cannot_write(&path))?;
        }
        Ok(())
    }

    fn end_coco(&self, out: &mut dyn Write) -> Result<()> {
        let [width, height] = self.size;
        write!(out, "\n],\n\"images\": [")?;
        for (frame, id) in (0..self.frames).zip(1..) {
            let file = format!("{}.jpg", stem(frame));
            let image = json!({
                "id": id, "file_name": file, "width": width, "height": height, "video_id": 1, "frame_id": frame,
            });
            coco::element(out, id, &image)?;
        }
        write!(out, "\n],\n\"categories\": [")?;
        for (name, id) in self.set.classes.iter().zip(1..) {
            coco::element(
                out,
                id,
                &json!({"id": id, "name": name, "supercategory": ""}),
            )?;
        }
        let info = json!({
            "description": "Model-labelled by lensing", "model": self.model, "devices": [self.device],
            "image_folder": coco::IMAGES,
        });
        let info = coco::ascii(&info)?;
        Ok(writeln!(
            out,
            "\n],\n\"videos\": [{{\"id\": 1}}],\n\"licenses\": [],\n\"info\": {info}}}"
        )?)
    }
}

/// MOTChallenge counts frames and pixels from 1, and has three more columns for places in the world.
fn mot_lines(frame: usize, labels: &[(u64, ObjectLabel)]) -> String {
    let line = |(id, label): &(u64, ObjectLabel)| {
        let [left, top, width, height] = label.box_xywh;
        let (frame, left, top) = (frame + 1, left + 1.0, top + 1.0);
        format!(
            "{frame},{id},{left},{top},{width},{height},{:.4},-1,-1,-1\n",
            label.score
        )
    };
    labels.iter().map(line).collect()
}

/// Each pixel holds the id of the best-scoring object on it, or 0.
fn indexed_png(image: &Image, labels: &[(u64, ObjectLabel)]) -> Result<Vec<u8>> {
    let mut best_last: Vec<_> = labels.iter().collect();
    best_last.sort_by(|(_, a), (_, b)| a.score.total_cmp(&b.score));
    let mut ids = vec![0; image.rgb().len() / 3];
    for (id, label) in best_last {
        for (pixel, _) in ids
            .iter_mut()
            .zip(label.mask.to_bytes())
            .filter(|&(_, level)| level > 0)
        {
            *pixel = *id as u8;
        }
    }
    // PASCAL VOC's colours, which DAVIS has too: an id's bits go to red, green and blue in turn, highest first.
    let level = |id: u32, channel: u32| {
        (0..3)
            .map(|bit| (id >> (3 * bit + channel) & 1) << (7 - bit))
            .sum::<u32>()
    };
    let palette: Vec<u8> = (0..3 * 256).map(|at| level(at / 3, at % 3) as u8).collect();
    let mut file = Vec::new();
    let mut encoder = png::Encoder::new(&mut file, image.width(), image.height());
    encoder.set_color(png::ColorType::Indexed);
    encoder.set_palette(palette);
    encoder.set_compression(png::Compression::Fast);
    let mut writer = encoder.write_header()?;
    writer.write_image_data(&ids)?;
    writer.finish()?;
    Ok(file)
}
