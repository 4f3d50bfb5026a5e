//! Whichever of the built-in models a name stands for, for the commands that take them all.

use std::path::Path;

use lensing::graph::{Matrix, Plan};
use lensing::locate::{Question, Task};
use lensing::{
    Classifier, Detector, Device, Embedder, Image, Locator, Precision, Pretrained, Profile, Profiler, Result, Sam3,
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Segmenter,
    Classifier,
    Embedder,
    Detector,
    Locator,
}

/// The flags that say what runs where.
#[derive(clap::Args)]
pub struct Setting {
    /// card, card:N, emulator, ttsim or cpu [default: a card, or else the emulator]
    #[arg(long)]
    device: Option<String>,
    /// exact or fast
    #[arg(long, default_value = "exact")]
    precision: Precision,
    /// For a model that embeds: run at this many pixels a side
    #[arg(long, value_name = "PIXELS")]
    size: Option<usize>,
}

impl Kind {
    /// By the model's config. One that none of them runs is refused by name when it is loaded.
    pub fn of(model: &Path) -> Result<Self> {
        if model.to_str().and_then(Sam3::built_in_checkpoint).is_some() {
            return Ok(Self::Segmenter);
        }
        if model == Path::new(Locator::SYNTHETIC) {
            return Ok(Self::Locator);
        }
        let files = Pretrained::open(model)?;
        // Meta's own checkpoint comes without a config.
        if files.file("config.json")?.is_none() {
            return Ok(Self::Segmenter);
        }
        let config = files.config()?;
        let classifies =
            config.get::<[String; 1]>("architectures").is_ok_and(|[class]| class.ends_with("Classification"));
        match config.get_or("model_type", "sam3".to_owned())?.as_str() {
            "sam3" | "sam3_video" => Ok(Self::Segmenter),
            "owlvit" => Ok(Self::Detector),
            Locator::MODEL_TYPE => Ok(Self::Locator),
            "vit" | "dinov2" | "dinov2_with_registers" => {
                Ok(if classifies { Self::Classifier } else { Self::Embedder })
            }
            _ => Err(config
                .refuse("model_type", "lensing has no such model; docs/porting.md shows how to add one")
                .into()),
        }
    }

    pub fn takes_prompts(self) -> bool {
        matches!(self, Self::Segmenter | Self::Detector | Self::Locator)
    }
}

impl Setting {
    /// The CPU has no kernels to inspect and is itself the reference, so it is never the default here.
    pub fn device(&self, kind: Kind) -> anyhow::Result<Device> {
        self.check(kind)?;
        let device = Device::open(self.device.as_deref().unwrap_or("auto"), self.precision)?;
        Ok(if self.device.is_none() && device.name() == "cpu" {
            Device::open("emulator", self.precision)?
        } else {
            device
        })
    }

    fn check(&self, kind: Kind) -> anyhow::Result<()> {
        anyhow::ensure!(
            self.size.is_none() || kind == Kind::Embedder,
            "only a model that embeds takes --size; leave it out"
        );
        Ok(())
    }

    pub fn profiler(&self, clock_mhz: Option<u32>) -> Result<Profiler> {
        Profiler::open(self.device.as_deref().unwrap_or("auto"), self.precision, clock_mhz)
    }

    /// Times each of the model's graphs. Only one that takes no prompts takes several `images`.
    pub fn profiles(
        &self,
        (kind, model): (Kind, &Path),
        images: usize,
        profiler: &mut Profiler,
    ) -> anyhow::Result<Vec<Profile>> {
        self.check(kind)?;
        // Nothing is captured on it.
        let device = &Device::open("cpu", self.precision)?;
        let graphs = match kind {
            Kind::Segmenter => Sam3::load(model, device)?.graphs(),
            Kind::Classifier => Classifier::load(model, device)?.graphs(images),
            Kind::Embedder => self.embedder(model, device)?.graphs(images),
            Kind::Detector => Detector::load(model, device)?.graphs(),
            // Its times depend on the masks that it is given.
            Kind::Locator => {
                let runs = Locator::load(model, device)?.typical_runs()?;
                return runs.iter().map(|run| Ok(profiler.profile_on(&run.name, &run.graph, &run.inputs())?)).collect();
            }
        }?;
        graphs.iter().map(|(name, graph)| Ok(profiler.profile(name, graph)?)).collect()
    }

    pub fn plans(&self, kind: Kind, model: &Path, device: &Device) -> Result<Vec<(String, Plan)>> {
        match kind {
            Kind::Segmenter => Sam3::load(model, device)?.plans(),
            Kind::Classifier => Classifier::load(model, device)?.plans(),
            Kind::Embedder => self.embedder(model, device)?.plans(),
            Kind::Detector => Detector::load(model, device)?.plans(),
            Kind::Locator => Locator::load(model, device)?.plans(),
        }
    }

    /// The stages for `image`. `phrases` must not be empty if the model takes any.
    pub fn stages(
        &self,
        (kind, model): (Kind, &Path),
        device: &Device,
        (image, phrases): (&Image, &[String]),
        listener: impl FnMut(&str, f32) + Send + 'static,
    ) -> Result<Vec<(String, Matrix)>> {
        let images = std::slice::from_ref(image);
        Ok(match kind {
            Kind::Segmenter => {
                let mut model = Sam3::load(model, device)?;
                model.on_progress(listener);
                model.segment_with_stages(image, phrases[0].as_str())?.stages().to_vec()
            }
            Kind::Classifier => {
                let mut model = Classifier::load(model, device)?;
                model.on_progress(listener);
                model.classify_with_stages(images)?[0].stages().to_vec()
            }
            Kind::Embedder => {
                let mut model = self.embedder(model, device)?;
                model.on_progress(listener);
                model.embed_with_stages(images)?[0].stages().to_vec()
            }
            Kind::Detector => {
                let mut model = Detector::load(model, device)?;
                model.on_progress(listener);
                model.detect_with_stages(image, phrases, Detector::DEFAULT_THRESHOLD)?.stages().to_vec()
            }
            Kind::Locator => {
                let mut model = Locator::load(model, device)?;
                model.on_progress(listener);
                model.locate_with_stages(image, &Question::new(Task::Detect, phrases).max_new_tokens(1))?.stages
            }
        })
    }

    fn embedder(&self, model: &Path, device: &Device) -> Result<Embedder> {
        let mut model = Embedder::load(model, device)?;
        self.size.map_or(Ok(()), |side| model.set_size(side)).map(|()| model)
    }
}
