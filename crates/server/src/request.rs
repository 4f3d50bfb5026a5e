//! The fields of `/predict`, from JSON or from a query.

use lensing::Prompt;
use lensing::report::MaskFormat;
use serde_json::{Map, Value};

use crate::refusal::{Refusal, Result};
use crate::values::{self, each, list, number, whole};

pub const MAX_PROMPTS: usize = 256;
pub const MAX_INSTANCES: usize = 200;
pub const MAX_PHRASE_CHARACTERS: usize = 4096;

/// Everything but the image.
pub struct Fields {
    /// Without their exemplars, which can only be checked against the image.
    prompts: Vec<Prompt>,
    exemplars: Vec<Exemplar>,
    pub threshold: f32,
    pub mask_format: MaskFormat,
    pub warnings: Vec<String>,
}

struct Exemplar {
    box_xyxy: [f32; 4],
    positive: bool,
    /// None for every phrase.
    prompt_index: Option<usize>,
}

impl Fields {
    pub fn from_query(query: &str) -> Result<Self> {
        Self::new(values::from_query(query, &["prompts", "thresholds"], &["exemplars"])?)
    }

    pub fn new(mut fields: Map<String, Value>) -> Result<Self> {
        let mut take = |name: &str| fields.remove(name).filter(|value| !value.is_null());
        let threshold = take("threshold").map_or(Ok(Prompt::DEFAULT_THRESHOLD), |value| share("threshold", &value))?;
        let max_instances = take("max_instances")
            .map_or(Ok(Prompt::DEFAULT_MAX_INSTANCES), |value| whole("max_instances", &value, 1, MAX_INSTANCES))?;
        let mask_format = take("mask_format").map_or(Ok(MaskFormat::default()), |value| {
            value.as_str().unwrap_or_default().parse().map_err(|error| Refusal::invalid("mask_format", error))
        })?;
        let [phrases, thresholds, exemplars] =
            ["prompts", "thresholds", "exemplars"].map(|name| take(name).map(list).unwrap_or_default());

        let mut prompts = match phrases.len() {
            0 if !exemplars.is_empty() => vec![Prompt::visual()],
            1..=MAX_PROMPTS => each("prompts", phrases, phrase)?,
            count => return Err(Refusal::invalid("prompts", format!("give 1 to {MAX_PROMPTS} phrases, not {count}"))),
        };
        if ![0, prompts.len()].contains(&thresholds.len()) {
            let problem =
                format!("give one for each phrase, which makes {} and not {}", prompts.len(), thresholds.len());
            return Err(Refusal::invalid("thresholds", problem));
        }
        let thresholds = each("thresholds", thresholds, |field, value| share(field, &value))?;
        let thresholds = thresholds.into_iter().chain(std::iter::repeat(threshold));
        let limited = |(prompt, threshold): (Prompt, f32)| prompt.threshold(threshold).max_instances(max_instances);
        prompts = prompts.into_iter().zip(thresholds).map(limited).collect();
        let exemplars = each("exemplars", exemplars, |field, value| Exemplar::new(field, value, prompts.len()))?;

        let warnings = values::warnings_of_unknown(&fields);
        Ok(Self { prompts, exemplars, threshold, mask_format, warnings })
    }

    /// Each phrase with its exemplars, if those fit an image of `width` by `height`.
    pub fn prompts(&self, width: u32, height: u32) -> Result<Vec<Prompt>> {
        for (place, exemplar) in self.exemplars.iter().enumerate() {
            let checked = exemplar.added_to(Prompt::visual()).check_for_size(width, height);
            checked.map_err(|error| Refusal::invalid(format!("exemplars[{place}].box_xyxy"), error))?;
        }
        let complete = |(place, prompt): (usize, &Prompt)| {
            let own = self.exemplars.iter().filter(|exemplar| exemplar.prompt_index.is_none_or(|index| index == place));
            if own.clone().count() > Prompt::MAX_EXAMPLES {
                return Err(Refusal::invalid(
                    "exemplars",
                    format!("give at most {} for a phrase", Prompt::MAX_EXAMPLES),
                ));
            }
            Ok(own.fold(prompt.clone(), |prompt, exemplar| exemplar.added_to(prompt)))
        };
        self.prompts.iter().enumerate().map(complete).collect()
    }
}

impl Exemplar {
    /// An unknown key is refused here: a misspelt `positive` would turn the box's meaning round.
    fn new(field: &str, value: Value, prompts: usize) -> Result<Self> {
        let Value::Object(mut keys) = value else {
            return Err(Refusal::invalid(field, r#"give {"box_xyxy": [left, top, right, bottom], "positive": true}"#));
        };
        let mut take = |key: &str| (format!("{field}.{key}"), keys.remove(key).unwrap_or_default());
        let (name, edges) = take("box_xyxy");
        let edges: Option<Vec<f32>> = list(edges).iter().map(|edge| Some(number(edge)? as f32)).collect();
        let box_xyxy = edges.and_then(|edges| edges.try_into().ok());
        let box_xyxy =
            box_xyxy.ok_or_else(|| Refusal::invalid(name, "give four numbers of pixels: left, top, right, bottom"))?;
        let positive = match take("positive") {
            (_, Value::Null) => true,
            (name, value) => value.as_bool().ok_or_else(|| Refusal::invalid(name, "give true or false"))?,
        };
        let prompt_index = match take("prompt_index") {
            (_, Value::Null) => None,
            (name, value) => Some(whole(name, &value, 0, prompts - 1)?),
        };
        match keys.keys().next() {
            Some(key) => {
                Err(Refusal::invalid(field, format!("\"{key:.40}\" is none of box_xyxy, positive and prompt_index")))
            }
            None => Ok(Self { box_xyxy, positive, prompt_index }),
        }
    }

    fn added_to(&self, prompt: Prompt) -> Prompt {
        if self.positive { prompt.like(self.box_xyxy) } else { prompt.unlike(self.box_xyxy) }
    }
}

fn phrase(field: &str, value: Value) -> Result<Prompt> {
    let Value::String(text) = value else { return Err(Refusal::invalid(field, "give a string, such as \"red car\"")) };
    if text.chars().nth(MAX_PHRASE_CHARACTERS).is_some() {
        return Err(Refusal::invalid(
            field,
            format!("it has more than {MAX_PHRASE_CHARACTERS} characters; give a few words"),
        ));
    }
    let prompt = Prompt::new(text);
    prompt.check_for_size(1, 1).map_err(|error| Refusal::invalid(field, error))?;
    Ok(prompt)
}

fn share(field: &str, value: &Value) -> Result<f32> {
    let share = number(value).filter(|share| (0.0..=1.0).contains(share));
    share.map(|share| share as f32).ok_or_else(|| Refusal::invalid(field, "give a number from 0 to 1"))
}
