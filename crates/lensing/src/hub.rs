//! Files from the Hugging Face Hub, through the cache and the token that its Python client uses.

use std::env;
use std::path::PathBuf;

use hf_hub::{Cache, Repo, RepoType};

use crate::download::{Download, Failure};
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
        match self.download(file) {
            Ok(path) => Ok(Some(path)),
            Err(Failure::Status(404)) => Ok(None),
            Err(failure) => Err(self.failure(&self.explain(&failure))),
        }
    }

    fn download(&self, file: &str) -> Result<PathBuf, Failure> {
        let endpoint = variable("HF_ENDPOINT").unwrap_or("https://huggingface.co".into());
        let url = format!("{}/{}/resolve/{}/{file}", endpoint.trim_end_matches('/'), self.id, self.repo.url_revision());
        let download = Download::describe(&url, token())?;
        let path = download.save(self.cache.path(), &self.repo.folder_name(), file)?;
        self.cache.repo(self.repo.clone()).create_ref(&download.commit)?;
        Ok(path)
    }

    /// An error about this model.
    pub fn failure(&self, problem: &str) -> Error {
        Error::new(ErrorKind::Model, format!("cannot fetch {} from the Hub: {problem}", self.id))
    }

    /// The cause and the remedy.
    fn explain(&self, failure: &Failure) -> String {
        let page = format!("https://huggingface.co/{}", self.id);
        match failure {
            Failure::Status(401 | 403) if token().is_none() => format!(
                "it is gated or unknown, and there is no token; ask for access at {page} and set HF_TOKEN, or try the \
                 model `mini`"
            ),
            Failure::Status(401 | 403) => {
                format!("your token gives no access to it; check the token, and ask for access at {page}")
            }
            Failure::Status(status) => format!("the server answered with status {status}; try again later"),
            Failure::Network(cause) => format!("{cause}; check the network, or give a folder with the model"),
            Failure::Disk(cause) => {
                format!("{cause}; check that {} is writable and has room", self.cache.path().display())
            }
        }
    }
}
