//! A model's `config.json`, read field by field, with errors that name the file and the field.

use std::fmt::Display;
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::layers::Activation;
use crate::{Error, Graph, Result};

/// A JSON object of settings. A name may be dotted, as in `size.height`, and a field that is `null` counts as absent.
///
/// ```
/// let config = lensing_graph::Config::parse(r#"{"vision": {"depth": 12, "act": "gelu"}}"#)?.at("vision");
/// assert_eq!((config.size("depth")?, config.get_or("bias", true)?), (12, true));
/// assert!(config.only("act", &["relu"]).unwrap_err().to_string().contains("vision.act is \"gelu\""));
/// # Ok::<(), lensing_graph::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Config {
    file: PathBuf,
    /// The dotted path of `object` in the file, with a dot after each part.
    prefix: String,
    object: Value,
}

impl Config {
    /// The most that [`Config::size`] accepts.
    pub const LARGEST_SIZE: usize = 1 << 20;

    /// Reads a JSON file.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let file = path.as_ref();
        let text = std::fs::read_to_string(file).map_err(|error| Error::Config {
            path: file.into(),
            problem: format!("{error}; it must be a readable UTF-8 file"),
        })?;
        Self::from_text(&text, file)
    }

    /// Reads JSON text.
    pub fn parse(text: &str) -> Result<Self> {
        Self::from_text(text, Path::new("the config"))
    }

    fn from_text(text: &str, file: &Path) -> Result<Self> {
        let object =
            serde_json::from_str(text.trim_start_matches('\u{feff}')).map_err(|error| {
                Error::Config {
                    path: file.into(),
                    problem: format!("it is not a valid JSON object ({error}); mend it"),
                }
            })?;
        Ok(Self {
            file: file.into(),
            prefix: String::new(),
            object: Value::Object(object),
        })
    }

    /// The object called `name`, such as `vision_config`. If there is none, it has no fields.
    #[must_use]
    pub fn at(&self, name: &str) -> Self {
        Self {
            file: self.file.clone(),
            prefix: format!("{}{name}.", self.prefix),
            object: self.field(name).clone(),
        }
    }

    /// Whether it has the field `name`.
    pub fn has(&self, name: &str) -> bool {
        !self.field(name).is_null()
    }

    /// The names of its fields.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        let fields = self.object.as_object().into_iter().flatten();
        fields
            .filter(|(_, value)| !value.is_null())
            .map(|(name, _)| name.as_str())
    }

    /// The field `name`, as a number, a flag, a string, a list or anything else that serde reads.
    pub fn get<T: DeserializeOwned>(&self, name: &str) -> Result<T> {
        if !self.has(name) {
            return Err(self.refuse(name, "the model needs it"));
        }
        T::deserialize(self.field(name))
            .map_err(|error| self.refuse(name, format!("it cannot be read ({error})")))
    }

    /// All its fields as one value, such as a struct with their names.
    pub fn whole<T: DeserializeOwned>(&self) -> Result<T> {
        T::deserialize(&self.object).map_err(|error| Error::Config {
            path: self.file.clone(),
            problem: format!("a field cannot be read ({error}); mend it"),
        })
    }

    /// The field `name`, or `default` if it is absent.
    pub fn get_or<T: DeserializeOwned>(&self, name: &str, default: T) -> Result<T> {
        if self.has(name) {
            self.get(name)
        } else {
            Ok(default)
        }
    }

    /// The field `name`, which must be a whole number from 1 to [`Config::LARGEST_SIZE`].
    pub fn size(&self, name: &str) -> Result<usize> {
        let size = self
            .get(name)
            .ok()
            .filter(|size| (1..=Self::LARGEST_SIZE).contains(size));
        size.ok_or_else(|| {
            self.refuse(
                name,
                format!("it must be a whole number from 1 to {}", Self::LARGEST_SIZE),
            )
        })
    }

    /// Like [`Config::size`], but `default` if the field is absent.
    pub fn size_or(&self, name: &str, default: usize) -> Result<usize> {
        if self.has(name) {
            self.size(name)
        } else {
            Ok(default)
        }
    }

    /// The function that the field `name` gives by its name in transformers, or `default` if it is absent.
    pub fn activation_or(&self, name: &str, default: Activation) -> Result<Activation> {
        if !self.has(name) {
            return Ok(default);
        }
        Ok(match self.get::<String>(name)?.as_str() {
            "gelu" | "gelu_python" => Graph::gelu,
            "gelu_new" | "gelu_fast" | "gelu_pytorch_tanh" => Graph::gelu_tanh,
            "quick_gelu" => Graph::quick_gelu,
            "relu" => Graph::relu,
            "silu" | "swish" => Graph::silu,
            "tanh" => Graph::tanh,
            _ => return Err(self.refuse(name, "that activation is not implemented")),
        })
    }

    /// Refuses the field `name` unless it is absent or one of the `implemented` values.
    pub fn only<T: Serialize>(&self, name: &str, implemented: &[T]) -> Result<()> {
        let implemented: Vec<Value> = implemented
            .iter()
            .filter_map(|value| serde_json::to_value(value).ok())
            .collect();
        let given = self.field(name);
        let is_given =
            |value: &Value| value == given || value.is_number() && value.as_f64() == given.as_f64();
        if given.is_null() || implemented.iter().any(is_given) {
            return Ok(());
        }
        let listed: Vec<_> = implemented.iter().map(Value::to_string).collect();
        Err(self.refuse(name, format!("only {} is implemented", listed.join(" or "))))
    }

    /// An error that names the file, the field `name` and its value, and then gives `reason`.
    pub fn refuse(&self, name: &str, reason: impl Display) -> Error {
        let value = if self.has(name) {
            self.field(name).to_string()
        } else {
            "missing".into()
        };
        Error::Config {
            path: self.file.clone(),
            problem: format!("{}{name} is {value:.120}, and {reason}", self.prefix),
        }
    }

    fn field(&self, name: &str) -> &Value {
        name.split('.')
            .fold(&self.object, |object, part| &object[part])
    }
}
