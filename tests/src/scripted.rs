//! A scripted model for tests of tiling. Each object is drawn in a colour of its own, and the model reads those.
//!
//! Like a real one, it sees a shrunk image, misses what is small there, gives coarse masks, and has few queries.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use lensing::graph::{Grid, Stages};
use lensing::model::{
    Detect, Listener, Model, Pending, Prepared, Preparer, Receiver, Search, SegmentByPhrase,
    Workload, saturates,
};
use lensing::{
    AnyModel, Detection, Device, Image, Instance, Mask, Precision, Prompt, Rect, Result,
    Segmentation,
};

/// An image of `size` that shows each of `objects` in a colour of its own, on black.
pub fn draw(size: Rect, objects: &[Mask]) -> Image {
    let (width, height) = (size.width() as usize, size.height() as usize);
    let mut rgb = vec![0; 3 * width * height];
    for (object, id) in objects.iter().zip(1u32..) {
        let mut start = 0;
        for &[outside, inside] in object.run_lengths().as_chunks().0 {
            start += outside as usize;
            for place in start..start + inside as usize {
                rgb[3 * (place % height * width + place / height)..][..3]
                    .copy_from_slice(&id.to_le_bytes()[..3]);
            }
            start += inside as usize;
        }
    }
    Image::from_rgb(size.width(), size.height(), rgb).unwrap()
}

/// The ellipse that fills `rect`, in an image of `size`.
pub fn ellipse(size: Rect, rect: Rect) -> Mask {
    const SIDE: usize = 32;
    let off_centre = |place: usize| (place as f32 + 0.5) / SIDE as f32 * 2.0 - 1.0;
    let logit = |place: usize| 1.0 - off_centre(place % SIDE).hypot(off_centre(place / SIDE));
    let logits: Vec<_> = (0..SIDE * SIDE).map(logit).collect();
    lensing_media::mask_from_logits(&logits, SIDE, rect.width(), rect.height()).placed(size, rect)
}

/// One ellipse in each cell of a grid of `columns` by `rows`, of a seeded size and place.
pub fn crowd(size: Rect, [columns, rows]: [u32; 2], seed: u64) -> Vec<Mask> {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut span = |place: u32, cell: u32| {
        let length = random.u32(cell / 2..=cell);
        let start = place * cell + random.u32(..=cell - length);
        (start, start + length)
    };
    let object = |place: u32| {
        let (left, right) = span(place % columns, size.width() / columns);
        let (top, bottom) = span(place / columns, size.height() / rows);
        ellipse(size, Rect::new([left, top, right, bottom]))
    };
    (0..columns * rows).map(object).collect()
}

/// The model. It finds the phrase [`Scripted::PHRASE`], and nothing of any other.
#[derive(Clone)]
pub struct Scripted {
    /// The side of the grid of cells that it sees.
    pub side: usize,
    /// The most instances of one pass.
    pub queries: usize,
    /// An object of fewer cells is missed.
    pub min_cells: usize,
    /// Objects of fewer cells run together where they touch.
    pub blurs_below: usize,
    /// Whether it misses all that the edge of its image cuts.
    pub needs_whole_objects: bool,
    /// How many passes it and its clones have run.
    pub passes: Arc<AtomicUsize>,
}

/// A score, and the cells of a connected part of an object.
type Blob = (f32, Vec<usize>);

impl Scripted {
    /// What it finds.
    pub const PHRASE: &str = "thing";

    /// A model with so many `queries`.
    pub fn new(queries: usize) -> Self {
        Self {
            side: 128,
            queries,
            min_cells: 6,
            blurs_below: 0,
            needs_whole_objects: false,
            passes: Arc::default(),
        }
    }

    /// A clone, as the library holds models.
    pub fn load(&self) -> AnyModel {
        AnyModel::new(
            Box::new(self.clone()),
            &Device::open("cpu", Precision::Exact).unwrap(),
        )
    }

    /// Best first.
    fn blobs(&self, image: &Prepared) -> Result<Vec<Blob>> {
        self.passes.fetch_add(1, Ordering::Relaxed);
        let side = self.side;
        let mut cells = image.input::<Vec<u32>>()?.clone();
        let mut areas = BTreeMap::<u32, usize>::new();
        for &id in cells.iter().filter(|&&id| id > 0) {
            *areas.entry(id).or_default() += 1;
        }
        let is_blurred = |id: u32| id > 0 && areas[&id] < self.blurs_below;
        let mut blobs = Vec::new();
        for start in 0..cells.len() {
            let id = std::mem::take(&mut cells[start]);
            if id == 0 {
                continue;
            }
            let mut blob = vec![start];
            let mut done = 0;
            while let Some(&cell) = blob.get(done) {
                done += 1;
                let (x, y) = (cell % side, cell / side);
                for (x, y) in [
                    (x.wrapping_sub(1), y),
                    (x + 1, y),
                    (x, y.wrapping_sub(1)),
                    (x, y + 1),
                ] {
                    if x < side && y < side {
                        let other = &mut cells[y * side + x];
                        if *other == id || (is_blurred(id) && is_blurred(*other)) {
                            *other = 0;
                            blob.push(y * side + x);
                        }
                    }
                }
            }
            let is_on_edge = |&cell: &usize| {
                [cell % side, cell / side]
                    .iter()
                    .any(|&at| at == 0 || at == side - 1)
            };
            if blob.len() >= self.min_cells
                && !(self.needs_whole_objects && blob.iter().any(is_on_edge))
            {
                // The score differs from view to view.
                let luck = fastrand::Rng::with_seed(u64::from(id) << 32 | start as u64).f32();
                blobs.push((0.6 + 0.39 * luck, blob));
            }
        }
        blobs.sort_by(|(a, _), (b, _)| b.total_cmp(a));
        blobs.truncate(self.queries);
        Ok(blobs)
    }

    fn instance(&self, (score, cells): &Blob, image: &Prepared) -> Instance {
        let mut logits = vec![-1.0; self.side * self.side];
        for &cell in cells {
            logits[cell] = 1.0;
        }
        let mask =
            lensing_media::mask_from_logits(&logits, self.side, image.width(), image.height());
        Instance::new(*score, mask.bounds().edges().map(|edge| edge as f32), mask)
    }
}

impl Model for Scripted {
    fn workloads(&self) -> Result<Vec<Workload>> {
        Ok(Vec::new())
    }

    fn warm_up(&mut self) -> Result<()> {
        Ok(())
    }

    fn fingerprint(&self) -> String {
        "scripted".into()
    }

    fn preparer(&self) -> Preparer {
        let side = self.side;
        Preparer::new(move |image| {
            let (width, height) = (image.width() as usize, image.height() as usize);
            let middle = |cell: usize, length: usize| (2 * cell + 1) * length / (2 * side);
            let id = |cell: usize| {
                let pixel = &image.rgb()
                    [3 * (middle(cell / side, height) * width + middle(cell % side, width))..];
                u32::from_le_bytes([pixel[0], pixel[1], pixel[2], 0])
            };
            Ok((0..side * side).map(id).collect::<Vec<_>>())
        })
    }

    fn input_size(&self) -> Option<Grid> {
        Some(Grid::square(self.side))
    }

    fn set_listener(&mut self, _: Listener) {}

    fn buffers(&self) -> Vec<(String, String)> {
        Vec::new()
    }

    fn phrase_segmenter(&mut self) -> Result<&mut dyn SegmentByPhrase> {
        Ok(self)
    }

    fn detector(&mut self) -> Result<&mut dyn Detect> {
        Ok(self)
    }
}

impl SegmentByPhrase for Scripted {
    fn default_threshold(&self) -> f32 {
        Prompt::DEFAULT_THRESHOLD
    }

    fn queries(&self) -> Option<usize> {
        Some(self.queries)
    }

    fn segment(
        &mut self,
        image: &Prepared,
        prompts: &[Prompt],
        _: Stages,
        receive: Receiver,
    ) -> Result<()> {
        let blobs = self.blobs(image)?;
        for prompt in prompts {
            let blobs = if prompt.phrase == Self::PHRASE {
                &blobs[..]
            } else {
                &[]
            };
            let threshold = prompt.threshold.unwrap_or(self.default_threshold());
            let kept = blobs
                .iter()
                .filter(|(score, _)| *score > threshold)
                .take(prompt.max_instances);
            let instances = kept.map(|blob| self.instance(blob, image)).collect();
            let found =
                Segmentation::new(&prompt.phrase, 1.0, instances, image.timing(), Vec::new());
            let is_saturated = saturates(blobs.iter().map(|(score, _)| *score), self.queries);
            if receive(Pending::ready(found).with_saturation(is_saturated)).is_break() {
                break;
            }
        }
        Ok(())
    }
}

impl Detect for Scripted {
    fn detect(
        &mut self,
        image: &Prepared,
        search: &Search,
        _: Stages,
    ) -> Result<Pending<Detection>> {
        const NOTHING: f32 = -20.0;
        let proposal = |blob: &Blob| {
            let logit = (blob.0 / (1.0 - blob.0)).ln();
            let logits = search.prompts.iter().map(|phrase| {
                if phrase == Self::PHRASE {
                    logit
                } else {
                    NOTHING
                }
            });
            (self.instance(blob, image).box_xyxy(), logits.collect())
        };
        let mut proposals: Vec<([f32; 4], Vec<f32>)> =
            self.blobs(image)?.iter().map(proposal).collect();
        proposals.resize(
            self.queries,
            ([0.0; 4], vec![NOTHING; search.prompts.len()]),
        );
        let proposals = proposals
            .iter()
            .map(|(edges, logits)| (*edges, &logits[..]));
        let cut = vec![false; search.prompts.len()];
        Ok(Pending::ready(Detection::new(
            search,
            proposals,
            cut,
            image.timing(),
            Vec::new(),
        )))
    }
}
