//! Files from the Hugging Face Hub, through the cache and the token that its Python client uses.

use std::env;
use std::path::PathBuf;

use hf_hub::api::sync::{ApiBuilder, ApiError};
use hf_hub::{Cache, Repo, RepoType};

use crate::{Error, ErrorKind, Result};

/// One revision of a model on the Hub.
pub struct Repository {
    id: String,
    repo: Repo,
    cache: Cache,
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

/// Where the Hub's clients keep their cache and token.
fn home() -> PathBuf {
    let caches =
        || variable("XDG_CACHE_HOME").map_or_else(|| env::home_dir().unwrap_or_default().join(".cache"), PathBuf::from);
    variable("HF_HOME").map_or_else(|| caches().join("huggingface"), PathBuf::from)
}

fn token() -> Option<String> {
    let saved =
        || std::fs::read_to_string(variable("HF_TOKEN_PATH").map_or_else(|| home().join("token"), PathBuf::from)).ok();
    variable("HF_TOKEN").or_else(saved).map(|token| token.trim().to_owned()).filter(|token| !token.is_empty())
}

/// Whether `HF_HUB_OFFLINE` forbids all requests.
fn is_offline() -> bool {
    variable("HF_HUB_OFFLINE").is_some_and(|value| ["1", "on", "yes", "true"].contains(&value.to_lowercase().as_str()))
}

impl Repository {
    /// The model that `OWNER/NAME` or `OWNER/NAME@REVISION` names, if `name` has that form.
    pub fn parse(name: &str, default_revision: &str) -> Option<Self> {
        let (id, revision) = name.split_once('@').unwrap_or((name, default_revision));
        let is_word = |word: &str| {
            word.starts_with(|c: char| c.is_ascii_alphanumeric())
                && word.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
        };
        (id.split('/').count() == 2 && id.split('/').chain(revision.split('/')).all(is_word)).then(|| Self {
            id: id.into(),
            repo: Repo::with_revision(id.into(), RepoType::Model, revision.into()),
            cache: Cache::new(variable("HF_HUB_CACHE").map_or_else(|| home().join("hub"), PathBuf::from)),
        })
    }

    /// `file`, if it has been downloaded.
    pub fn cached(&self, file: &str) -> Option<PathBuf> {
        // The Python client leaves no ref for a revision that is a commit, and hf-hub looks only through refs.
        let snapshot = self.cache.path().join(self.repo.folder_name()).join("snapshots").join(self.repo.revision());
        Some(snapshot.join(file)).filter(|path| path.is_file()).or_else(|| self.cache.repo(self.repo.clone()).get(file))
    }

    /// `file` from the cache or else from the Hub, with a progress bar on a terminal; none if the model has no such file.
    pub fn fetch(&self, file: &str) -> Result<Option<PathBuf>> {
        if let Some(path) = self.cached(file) {
            return Ok(Some(path));
        }
        if is_offline() {
            let cache = self.cache.path().display();
            return Err(self.failure(&format!("it is not all in {cache}, and HF_HUB_OFFLINE is set; unset that")));
        }
        let mut builder = ApiBuilder::from_cache(self.cache.clone()).with_token(token()).with_retries(3);
        if let Some(endpoint) = variable("HF_ENDPOINT") {
            builder = builder.with_endpoint(endpoint.trim_end_matches('/').into());
        }
        match builder.build().and_then(|api| api.repo(self.repo.clone()).download(file)) {
            Ok(path) => Ok(Some(path)),
            Err(error) => self.explain(&error).map_or(Ok(None), |problem| Err(self.failure(&problem))),
        }
    }

    /// An error about this model.
    pub fn failure(&self, problem: &str) -> Error {
        Error::new(ErrorKind::Model, format!("cannot fetch {} from the Hub: {problem}", self.id))
    }

    /// The cause and the remedy, unless the file is merely absent.
    fn explain(&self, error: &ApiError) -> Option<String> {
        let page = format!("https://huggingface.co/{}", self.id);
        let status = match error {
            ApiError::RequestError(error) => match **error {
                ureq::Error::Status(status, _) => Some(status),
                ureq::Error::Transport(_) => None,
            },
            _ => None,
        };
        Some(match (status, error) {
            (Some(404), _) => return None,
            (Some(401 | 403), _) if token().is_none() => format!(
                "it is gated or unknown, and there is no token; ask for access at {page} and set HF_TOKEN, or try the \
                 model `mini`"
            ),
            (Some(401 | 403), _) => {
                format!("your token gives no access to it; check the token, and ask for access at {page}")
            }
            (_, ApiError::MissingHeader(_) | ApiError::InvalidHeader(_)) => {
                format!("{error} in the server's answer; run `hf download {}` first", self.id)
            }
            (_, ApiError::LockAcquisition(_)) => "another program is fetching it; try again when that is done".into(),
            (_, ApiError::RequestError(_)) => format!("{error}; check the network, or give a folder with the model"),
            _ => format!("{error}; check the network and the room in {}, and try again", self.cache.path().display()),
        })
    }
}
