//! One file from the Hub into its cache, with the requests, locks and layout of the Python client.
//!
//! hf-hub's own client wants a file's identity on a range request, where mirrors give it only for `HEAD`.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use rustix::fs::{FlockOperation, flock};
use ureq::{AgentBuilder, RedirectAuthHeaders, Request, Response};

const MOST_REDIRECTS: u32 = 5;
const ATTEMPTS: usize = 4;
/// A mirror may have to fetch a file itself before it sends a byte.
const PATIENCE: Duration = Duration::from_secs(300);

#[derive(Debug)]
pub enum Failure {
    Status(u16),
    Network(String),
    Disk(io::Error),
}

impl From<ureq::Error> for Failure {
    fn from(error: ureq::Error) -> Self {
        match error {
            ureq::Error::Status(status, _) => Self::Status(status),
            ureq::Error::Transport(error) => Self::Network(error.to_string()),
        }
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::Disk(error)
    }
}

/// A file on the Hub.
pub struct Download {
    pub commit: String,
    etag: String,
    size: u64,
    url: String,
    token: Option<String>,
}

/// The token never follows a redirect to another host.
fn request(method: &str, url: &str, token: Option<&str>, redirects: u32) -> Request {
    let agent = AgentBuilder::new().redirects(redirects).redirect_auth_headers(RedirectAuthHeaders::SameHost);
    let request = agent.timeout_read(PATIENCE).build().request(method, url).set("Accept-Encoding", "identity");
    token.into_iter().fold(request, |request, token| request.set("Authorization", &format!("Bearer {token}")))
}

/// The first of `names` that is there, which becomes part of a path and so must be a plain word.
fn word(answer: &Response, names: &[&str]) -> Result<String, Failure> {
    let value = names.iter().find_map(|name| answer.header(name));
    let value = value.map(|value| value.trim_start_matches("W/").trim_matches('"'));
    let is_plain = |value: &&str| !value.is_empty() && value.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
    let unusable = || Failure::Network(format!("the server's answer has no usable {}", names.join(" or ")));
    value.filter(is_plain).map(String::from).ok_or_else(unusable)
}

impl Download {
    /// Asks what `url` holds. The Hub says so before it redirects to its storage, so only its own redirects are followed.
    pub fn describe(url: &str, token: Option<String>) -> Result<Self, Failure> {
        let mut url = url.to_owned();
        for _ in 0..MOST_REDIRECTS {
            let answer = request("HEAD", &url, token.as_deref(), 0).call()?;
            if let Some(path) = answer.header("Location").filter(|location| location.starts_with('/')) {
                url = format!("{}{path}", url.splitn(4, '/').take(3).collect::<Vec<_>>().join("/"));
                continue;
            }
            let (commit, etag) = (word(&answer, &["X-Repo-Commit"])?, word(&answer, &["X-Linked-ETag", "ETag"])?);
            let size = word(&answer, &["X-Linked-Size", "Content-Length"])?.parse();
            let size = size.map_err(|_| Failure::Network("the server's answer has no usable size".into()))?;
            return Ok(Self { commit, etag, size, url, token });
        }
        Err(Failure::Network("the server redirects without end".into()))
    }

    /// Saves it as `file` of the repository whose folder in `cache` is `folder`, and returns its path there.
    pub fn save(&self, cache: &Path, folder: &str, file: &str) -> Result<PathBuf, Failure> {
        let blob = cache.join(folder).join("blobs").join(&self.etag);
        let link = cache.join(folder).join("snapshots").join(&self.commit).join(file);
        let lock = cache.join(".locks").join(folder).join(&self.etag).with_extension("lock");
        [&blob, &link, &lock].iter().filter_map(|path| path.parent()).try_for_each(fs::create_dir_all)?;
        let lock = File::create(lock)?;
        flock(&lock, FlockOperation::LockExclusive).map_err(io::Error::from)?;
        if !blob.exists() {
            let partial = blob.with_extension("incomplete");
            self.receive(&File::options().create(true).append(true).open(&partial)?, file)?;
            fs::rename(partial, &blob)?;
        }
        if !link.exists() {
            // A link whose blob was deleted may be in the way.
            let _ = fs::remove_file(&link);
            let up = "../".repeat(2 + file.matches('/').count());
            std::os::unix::fs::symlink(format!("{up}blobs/{}", self.etag), &link)?;
        }
        Ok(link)
    }

    /// Completes `partial`, going on from wherever an earlier attempt or run broke off.
    fn receive(&self, partial: &File, name: &str) -> Result<(), Failure> {
        let style = ProgressStyle::with_template("{msg:26} {bar:30} {bytes} of {total_bytes}").expect("it is valid");
        let bar = ProgressBar::new(self.size).with_style(style).with_finish(ProgressFinish::AndClear);
        bar.set_message(name.to_owned());
        let mut outcome = Ok(());
        for _ in 0..ATTEMPTS {
            outcome = self.append(partial, &bar);
            if !matches!(outcome, Err(Failure::Network(_) | Failure::Status(500..))) {
                break;
            }
        }
        outcome
    }

    fn append(&self, mut partial: &File, bar: &ProgressBar) -> Result<(), Failure> {
        const PARTIAL_CONTENT: u16 = 206;
        let mut request = request("GET", &self.url, self.token.as_deref(), MOST_REDIRECTS);
        let mut start = partial.metadata()?.len();
        let resumes = (1..self.size).contains(&start);
        if resumes {
            request = request.set("Range", &format!("bytes={start}-"));
        }
        let answer = request.call()?;
        if !(resumes && answer.status() == PARTIAL_CONTENT) {
            partial.set_len(0)?;
            start = 0;
        }
        bar.set_position(start);
        let mut body = bar.wrap_read(answer.into_reader().take(self.size - start));
        let copied = io::copy(&mut body, &mut partial).map_err(|error| match error.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => Failure::Disk(error),
            _ => Failure::Network(error.to_string()),
        })?;
        if start + copied == self.size { Ok(()) } else { Err(Failure::Network("the download broke off".into())) }
    }
}
