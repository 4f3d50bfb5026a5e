//! The fields of `/locate`, from JSON or from a query. The library says what is in range.

use std::fmt::Display;
use std::str::FromStr;

use lensing::locate::{Mode, Question, Task};
use serde_json::{Map, Value};

use crate::refusal::{Refusal, Result};
use crate::values::{self, each, list, number};

/// Everything but the image.
pub struct Asked {
    pub question: Question,
    pub warnings: Vec<String>,
}

/// Puts a field's value into a question, if it is of the right type.
type Setter = fn(Question, &Value) -> Option<Question>;

const SETTINGS: [(&str, &str, Setter); 5] = [
    ("temperature", "a number", |question, value| Some(question.temperature(number(value)? as f32))),
    ("top_p", "a number", |question, value| Some(question.top_p(number(value)? as f32))),
    ("repetition_penalty", "a number", |question, value| Some(question.repetition_penalty(number(value)? as f32))),
    ("max_new_tokens", "a whole number from 1", |question, value| {
        Some(question.max_new_tokens(exact(value)? as usize))
    }),
    ("seed", "a whole number from 0 to 2^64 - 1", |question, value| Some(question.seed(exact(value)?))),
];

impl Asked {
    pub fn from_query(query: &str) -> Result<Self> {
        Self::new(values::from_query(query, &["queries", "query"], &[])?)
    }

    pub fn new(mut fields: Map<String, Value>) -> Result<Self> {
        let mut take = |name: &str| fields.remove(name).filter(|value| !value.is_null());
        let (task, mode): (Task, Mode) = (named("task", take("task"))?, named("mode", take("mode"))?);
        // `query` is the command's word.
        let queries = ["queries", "query"].into_iter().filter_map(&mut take).flat_map(list).collect();
        let queries = each("queries", queries, |field, value| match value {
            Value::String(text) => Ok(text),
            _ => Err(Refusal::invalid(field, "give a string, such as \"red car\"")),
        })?;
        // Checking after each field tells which one is at fault.
        let checked = |field: &str, question: Question| {
            question.check().map(|()| question).map_err(|error| Refusal::invalid(field, error))
        };
        let mut question = checked("queries", Question::new(task, queries).mode(mode))?;
        for (field, kind, set) in SETTINGS {
            if let Some(value) = take(field) {
                let changed = set(question, &value).ok_or_else(|| Refusal::invalid(field, format!("give {kind}")))?;
                question = checked(field, changed)?;
            }
        }
        Ok(Self { question, warnings: values::warnings_of_unknown(&fields) })
    }
}

fn named<T: Default + FromStr<Err: Display>>(field: &str, value: Option<Value>) -> Result<T> {
    let Some(value) = value else { return Ok(T::default()) };
    value.as_str().map_or_else(|| value.to_string().parse(), str::parse).map_err(|error| Refusal::invalid(field, error))
}

/// A whole number with all its digits, which a float keeps only up to 2^53.
fn exact(value: &Value) -> Option<u64> {
    let small = || values::whole("", value, 0, 1 << f64::MANTISSA_DIGITS).ok().map(|whole| whole as u64);
    value.as_u64().or_else(|| value.as_str()?.trim().parse().ok()).or_else(small)
}
