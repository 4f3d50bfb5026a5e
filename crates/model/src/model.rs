//! What every model has, and the way to its tasks.

use lensing_graph::{Graph, Grid, Input};

use crate::locate::Locate;
use crate::track::Track;
use crate::{Classify, Detect, Embed, Error, Preparer, Result, SegmentByClick, SegmentByPhrase};

/// A callback that is told now and then which step is under way, in words for people, and what share of it is done.
pub type Listener = Box<dyn FnMut(&str, f32) + Send>;

/// A model on a device. It overrides the accessor of each task that it offers.
pub trait Model: Send {
    /// The graphs of a typical request, in the order in which they run.
    fn workloads(&self) -> Result<Vec<Workload>>;

    /// The graphs for a batch of so many images.
    fn batch_workloads(&self, _images: usize) -> Result<Vec<Workload>> {
        Err(Error::input(
            "only a model that classifies or embeds takes --batch; leave it out",
        ))
    }

    /// The graphs for an image with so many phrases, of which so many find something, each with how often it runs.
    fn phrase_workloads(
        &self,
        _count: usize,
        _with_masks: usize,
    ) -> Result<Vec<(Workload, usize)>> {
        Err(Error::input(
            "only a model that segments by phrase takes --phrases; leave it out",
        ))
    }

    /// Moves the weights to the device now, so that no request has to wait for that.
    fn warm_up(&mut self) -> Result<()>;

    /// A hash of all that its answers depend on, wherever its files lie. It reads all the weights.
    fn fingerprint(&self) -> String;

    /// The same for its answers to clicks, where those depend on more.
    fn click_fingerprint(&self) -> String {
        self.fingerprint()
    }

    /// What makes images ready for its tasks.
    fn preparer(&self) -> Preparer;

    /// The size to which every image is brought, unless that depends on the image.
    fn input_size(&self) -> Option<Grid>;

    /// The most images that go through one run. More are taken in several.
    fn batch_size(&self) -> usize {
        1
    }

    /// Has `listener` told of its progress.
    fn set_listener(&mut self, listener: Listener);

    /// The name and the [`hash`](lensing_graph::Plan::hash) of each command buffer that it holds. The CPU has none.
    fn buffers(&self) -> Vec<(String, String)>;

    /// The model as one that does [`TaskKind::Segment`], or the reason why it cannot.
    fn phrase_segmenter(&mut self) -> Result<&mut dyn SegmentByPhrase> {
        Err(TaskKind::Segment.refusal())
    }

    /// The model as one that does [`TaskKind::Click`], or the reason why it cannot.
    fn click_segmenter(&mut self) -> Result<&mut dyn SegmentByClick> {
        Err(TaskKind::Click.refusal())
    }

    /// The model as one that does [`TaskKind::Track`], or the reason why it cannot.
    fn tracker(&mut self) -> Result<&mut dyn Track> {
        Err(TaskKind::Track.refusal())
    }

    /// The model as one that does [`TaskKind::Detect`], or the reason why it cannot.
    fn detector(&mut self) -> Result<&mut dyn Detect> {
        Err(TaskKind::Detect.refusal())
    }

    /// The model as one that does [`TaskKind::Locate`], or the reason why it cannot.
    fn locator(&mut self) -> Result<&mut dyn Locate> {
        Err(TaskKind::Locate.refusal())
    }

    /// The model as one that does [`TaskKind::Classify`], or the reason why it cannot.
    fn classifier(&mut self) -> Result<&mut dyn Classify> {
        Err(TaskKind::Classify.refusal())
    }

    /// The model as one that does [`TaskKind::Embed`], or the reason why it cannot.
    fn embedder(&mut self) -> Result<&mut dyn Embed> {
        Err(TaskKind::Embed.refusal())
    }
}

/// Something that a model can be asked to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum TaskKind {
    /// Boxes with scores, from phrases.
    Detect,
    /// Boxes and points, from a question.
    Locate,
    /// Labels for whole images.
    Classify,
    /// Features of images and of their patches.
    Embed,
    /// The masks of every instance of a phrase.
    Segment,
    /// The mask of one object, from clicks and a box.
    Click,
    /// The masks of objects through a video.
    Track,
}

impl TaskKind {
    /// Every task. A model's main task is the first of these that it offers.
    pub const ALL: [Self; 7] = [
        Self::Detect,
        Self::Locate,
        Self::Classify,
        Self::Embed,
        Self::Segment,
        Self::Click,
        Self::Track,
    ];

    /// Fails with the reason why `model` does not offer it.
    pub fn check(self, model: &mut dyn Model) -> Result<()> {
        match self {
            Self::Detect => model.detector().map(drop),
            Self::Locate => model.locator().map(drop),
            Self::Classify => model.classifier().map(drop),
            Self::Embed => model.embedder().map(drop),
            Self::Segment => model.phrase_segmenter().map(drop),
            Self::Click => model.click_segmenter().map(drop),
            Self::Track => model.tracker().map(drop),
        }
    }

    /// Whether its results are boxes, which [`WithMasks`](crate::WithMasks) can turn into masks.
    pub fn finds_boxes(self) -> bool {
        matches!(self, Self::Detect | Self::Locate)
    }

    /// What a model does that offers it, as in "it can …".
    pub fn verb(self) -> &'static str {
        match self {
            Self::Detect => "detect",
            Self::Locate => "locate",
            Self::Classify => "classify",
            Self::Embed => "embed",
            Self::Segment => "segment by phrase",
            Self::Click => "segment by click",
            Self::Track => "track",
        }
    }

    /// The error of a model that does not offer it.
    pub fn refusal(self) -> Error {
        let remedy = if self == Self::Segment {
            "give it clicks or a box, or choose SAM 3"
        } else {
            "choose one that can"
        };
        Error::input(format!("this model cannot {}; {remedy}", self.verb()))
    }
}

/// A graph of a typical request.
pub struct Workload {
    /// What reports call it.
    pub name: String,
    /// What it is run for.
    pub role: Role,
    /// What runs.
    pub graph: Graph,
    /// Inputs like those of a real run, where its time depends on them.
    pub inputs: Option<Vec<OwnedInput>>,
}

impl Workload {
    /// A workload whose time does not depend on its inputs.
    pub fn new(name: impl ToString, role: Role, graph: Graph) -> Self {
        Self {
            name: name.to_string(),
            role,
            graph,
            inputs: None,
        }
    }
}

/// What a graph is run once for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// The model, as it loads.
    Load,
    /// A phrase, whatever the image.
    Text,
    /// An image, whatever the prompt.
    Image,
    /// A prompt about an image.
    Prompt,
    /// A step of decoding.
    Pass,
}

/// An [`Input`] that owns its values.
#[derive(Clone, Debug)]
pub enum OwnedInput {
    /// See [`Input::Values`].
    Values(Vec<f32>),
    /// See [`Input::Indices`].
    Indices(Vec<u32>),
}

impl OwnedInput {
    /// The same values, as a run takes them.
    pub fn as_input(&self) -> Input<'_> {
        match self {
            Self::Values(values) => Input::Values(values),
            Self::Indices(indices) => Input::Indices(indices),
        }
    }
}
