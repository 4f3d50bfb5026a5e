//! SAM 2 as a model: its graphs, and which image's features are on the device.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::num::NonZeroUsize;

use lensing_graph::{Config as Json, Graph, Grid, Input, Stages, Weights};
use lensing_media::Image;
use lensing_model::track::{EncodedFrame, Enlargement, Rules, Track};
use lensing_model::{
    Clicks, Decoded, Error, Family, Listener, Model, Network, Prepared, Preparer, Result, Role,
    SegmentByClick, Session, Source, TaskKind, Workload, timed,
};
use lensing_weights::Checkpoint;
use lru::LruCache;

use crate::config::Config;
use crate::pixels::{Levels, patches_shape};
use crate::{Batch, Features, Frame, Head, Replay, TrackPass, Tracker, hiera, neck};

/// Every size of SAM 2 and SAM 2.1.
pub const FAMILY: Family = Family {
    name: "SAM 2",
    model_types: &Config::MODEL_TYPES,
    tasks: &[TaskKind::Click, TaskKind::Track],
    load: |source| Ok(Box::new(Sam2::load(source)?)),
    built_in: &[],
};

const USUAL_PASSES: [Pass; 2] = [Pass::Image, Pass::Masks(Batch::CLICK)];
/// Enough for the encoder, and for each size of batch of the head and of the tracker.
const CACHED_CAPTURES: usize = 24;
/// So that several users of a server can each click on their own.
const CACHED_IMAGES: NonZeroUsize = NonZeroUsize::new(4).unwrap();

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Pass {
    Image,
    Masks(Batch),
    Track(TrackPass),
}

impl fmt::Display for Pass {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Image => f.write_str("image encoder"),
            Self::Masks(batch) => batch.fmt(f),
            Self::Track(pass) => pass.fmt(f),
        }
    }
}

struct Graphs {
    config: Config,
    weights: Weights,
    head: Head,
    /// Loaded when it is first asked for.
    tracker: Option<(Tracker, Rules)>,
}

impl Graphs {
    fn new(config: &Config, weights: &Weights) -> Self {
        Self {
            config: config.clone(),
            weights: weights.clone(),
            head: Head::new(config.head.clone(), weights.clone(), 0),
            tracker: None,
        }
    }

    fn tracker(&self) -> &(Tracker, Rules) {
        self.tracker
            .as_ref()
            .expect("a tracker is loaded before it is handed out")
    }
}

impl Network for Graphs {
    type Pass = Pass;

    fn graph(&self, pass: Pass) -> lensing_graph::Result<Graph> {
        match pass {
            Pass::Masks(batch) => return self.head.graph(batch),
            Pass::Track(pass) => return self.tracker().0.graph(pass),
            Pass::Image => {}
        }
        let mut g = Graph::new();
        let w = self.weights.at("vision_encoder");
        let patches = g.input(patches_shape(self.config.head.image_size));
        let backbone = w.at("backbone");
        let config = &self.config.hiera;
        let mut x = hiera::embed(&mut g, &backbone, config, patches)?;
        neck::store(&mut g, &w.at("neck"), &self.head, |g, place| {
            x = hiera::stage(g, &backbone, config, place, x)?;
            Ok(x)
        })?;
        Ok(g)
    }
}

/// The key of an image's features. Equality reads every pixel, so the hash need not.
#[derive(PartialEq, Eq)]
struct ResizedImage(Image);

impl Hash for ResizedImage {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        const SAMPLE_STEP: usize = 4099;
        for level in self.0.rgb().iter().step_by(SAMPLE_STEP) {
            level.hash(hasher);
        }
    }
}

struct Sam2 {
    session: Session<Graphs>,
    levels: Levels,
    images: LruCache<ResizedImage, Features>,
    checkpoint: Checkpoint,
    /// The model's and the image processor's, for the fingerprint.
    settings: [Json; 2],
}

impl Sam2 {
    fn load(Source { files, backend, .. }: Source<'_>) -> Result<Self> {
        let settings = [files.config()?, files.preprocessor_config()?];
        let config = Config::read(&settings[0])?;
        let levels = Levels::read(&settings[1])?;
        let checkpoint = files.checkpoint()?;
        let weights = Weights::new(checkpoint.clone());
        weights.check(&Head::TRACKER_TENSORS, |weights| {
            let graphs = Graphs::new(&config, weights);
            for pass in USUAL_PASSES {
                graphs.graph(pass)?;
            }
            graphs.graph(Pass::Masks(Batch::REFINEMENT))
        })?;
        let session = Session::new(Graphs::new(&config, &weights), backend, CACHED_CAPTURES);
        Ok(Self {
            session,
            levels,
            images: LruCache::new(CACHED_IMAGES),
            checkpoint,
            settings,
        })
    }

    fn image_size(&self) -> usize {
        self.session.network.config.head.image_size
    }
}

impl SegmentByClick for Sam2 {
    fn decode(&mut self, image: &Prepared, prompts: &[Clicks], stages: Stages) -> Result<Decoded> {
        let resized: &Image = image.input()?;
        let head = self.session.network.head.clone();
        let mut timing = image.timing();
        let mut kept = Vec::new();
        let mut encode = || -> Result<_> {
            let patches = timed(&mut timing.preprocess, || self.levels.patches(resized));
            let features = head.other_features();
            let inputs = head.bind(&[Input::Values(&patches)], &features);
            kept.extend(
                self.session
                    .run(Pass::Image, stages, &inputs, &mut timing.image)?,
            );
            Ok(features)
        };
        let features = match stages {
            Stages::Skip => self
                .images
                .try_get_or_insert(ResizedImage(resized.clone()), encode)?
                .clone(),
            Stages::Keep => encode()?,
        };
        let replay: Replay = &mut |batch, stages, inputs, spent| {
            self.session.run(
                Pass::Masks(batch),
                stages,
                &head.bind(inputs, &features),
                spent,
            )
        };
        let mut decoded = head.decode(replay, image, prompts, stages, timing)?;
        if stages == Stages::Keep {
            kept.insert(0, ("pixels".into(), self.levels.pixels(resized)));
        }
        decoded.stages.splice(..0, kept);
        Ok(decoded)
    }
}

impl Track for Sam2 {
    fn rules(&self) -> &Rules {
        &self.session.network.tracker().1
    }

    fn encode<'a>(
        &'a mut self,
        image: &'a Prepared,
        stages: Stages,
    ) -> Result<Box<dyn EncodedFrame + 'a>> {
        let resized: &Image = image.input()?;
        let mut timing = image.timing();
        let patches = timed(&mut timing.preprocess, || self.levels.patches(resized));
        let mut kept = Vec::new();
        if stages == Stages::Keep {
            kept.push(("pixels".into(), self.levels.pixels(resized)));
        }
        let inputs = [Input::Values(&patches)];
        kept.extend(
            self.session
                .run(Pass::Image, stages, &inputs, &mut timing.image)?,
        );
        Ok(Box::new(Frame {
            tracker: self.session.network.tracker().0.clone(),
            image,
            replay: |pass, stages, inputs: &[Input], spent: &mut _| {
                self.session.run(Pass::Track(pass), stages, inputs, spent)
            },
            timing,
            stages: kept,
            is_opened: false,
        }))
    }

    fn frame_workloads(&self, objects: usize) -> Result<Vec<(Workload, usize)>> {
        let (tracker, _) = self.session.network.tracker();
        let passes = tracker
            .passes(objects, 1, Enlargement::ThroughInput)
            .into_iter();
        let passes = passes.map(|(pass, runs)| (Pass::Track(pass), runs));
        Ok(self
            .session
            .frame_workloads([(Pass::Image, 1)].into_iter().chain(passes))?)
    }
}

impl Model for Sam2 {
    fn workloads(&self) -> Result<Vec<Workload>> {
        let roles = [Role::Image, Role::Prompt];
        Ok(self
            .session
            .workloads(USUAL_PASSES.into_iter().zip(roles))?)
    }

    fn warm_up(&mut self) -> Result<()> {
        Ok(self.session.warm_up(USUAL_PASSES)?)
    }

    fn fingerprint(&self) -> String {
        lensing_model::fingerprint(&self.checkpoint, &self.settings.each_ref())
    }

    fn preparer(&self) -> Preparer {
        let side = self.image_size() as u32;
        // Patches take four times the memory, and a further click needs none, so they are cut only for the encoder.
        Preparer::new(move |image| Ok(lensing_media::resize(image, side, side)))
    }

    fn input_size(&self) -> Option<Grid> {
        Some(Grid::square(self.image_size()))
    }

    fn set_listener(&mut self, listener: Listener) {
        self.session.listener = listener;
    }

    fn buffers(&self) -> Vec<(String, String)> {
        self.session.buffers()
    }

    fn click_segmenter(&mut self) -> Result<&mut dyn SegmentByClick> {
        Ok(self)
    }

    fn tracker(&mut self) -> Result<&mut dyn Track> {
        let network = &mut self.session.network;
        if !network.weights.has("memory_attention") {
            return Err(Error::input(
                "this SAM 2 cannot track, since its checkpoint lacks memory_attention; choose one of the type sam2_video",
            ));
        }
        if network.tracker.is_none() {
            let tracker = Tracker::load(&self.settings[0], &network.head)?;
            let rules = tracker.rules();
            network.tracker = Some((tracker, rules));
        }
        Ok(self)
    }
}
