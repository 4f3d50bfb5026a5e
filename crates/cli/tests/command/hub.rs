//! Fetching from the Hub, against a stand-in on loopback that serves a folder as a gated model.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;

use lensing_tests::mini_file;

use crate::User;

const REVISION: &str = "3c879f39826c281e95690f02c7821c4de09afae7";
pub const TOKEN: &str = "granted";
const DEFAULT_MODEL: [&str; 3] = ["street.png", "--prompt", "car"];

fn online_user() -> (User, Receiver<String>) {
    user_of_hub(mini_file(""))
}

/// A user whose Hub is the stand-in with the files of `model`, and the paths that it is asked for.
pub fn user_of_hub(model: PathBuf) -> (User, Receiver<String>) {
    let (listener, (log, requests)) = (TcpListener::bind("127.0.0.1:0").unwrap(), mpsc::channel());
    let mut user = User::new();
    user.set("HF_HUB_OFFLINE", "0");
    user.set("HF_ENDPOINT", format!("http://{}", listener.local_addr().unwrap()));
    thread::spawn(move || listener.incoming().for_each(|stream| answer(stream.unwrap(), &model, &log)));
    (user, requests)
}

fn answer(mut stream: TcpStream, model: &Path, log: &Sender<String>) {
    let lines = BufReader::new(&stream).lines().map(Result::unwrap);
    let head: Vec<String> = lines.take_while(|line| !line.is_empty()).map(|line| line.to_lowercase()).collect();
    let header = |name: &str| head.iter().find_map(|line| line.strip_prefix(name));
    let path = head[0].split(' ').nth(1).unwrap();
    let _ = log.send(path.into());
    let name = path.rsplit('/').next().unwrap();
    let (status, file) = match (header("authorization: bearer "), fs::read(model.join(name))) {
        (None, _) => ("401 Unauthorized", Vec::new()),
        (Some(TOKEN), Ok(file)) if !path.starts_with("/some/nothing/") => ("200 OK", file),
        (Some(TOKEN), _) => ("404 Not Found", Vec::new()),
        _ => ("403 Forbidden", Vec::new()),
    };
    let size = file.len();
    let resumed: Option<usize> = header("range: bytes=").map(|range| range.trim_end_matches('-').parse().unwrap());
    let plain = format!("Content-Length: {size}");
    let (status, about, body) = match (head[0].starts_with("head"), resumed) {
        _ if path.starts_with("/old/name/") => {
            ("307 Temporary Redirect", format!("Location: {}", path.replace("old/name", "facebook/sam3")), &[][..])
        }
        // As on the Hub, a large file is described by the redirect to its storage.
        (true, _) if name.ends_with(".safetensors") && size > 0 => {
            let linked = format!("X-Linked-ETag: \"{size}\"\r\nX-Linked-Size: {size}\r\nX-Repo-Commit: {REVISION}");
            ("302 Found", format!("{linked}\r\nLocation: http://{}{path}", stream.local_addr().unwrap()), &[][..])
        }
        (true, _) => (status, format!("{plain}\r\nETag: W/\"{size}\"\r\nX-Repo-Commit: {REVISION}"), &[][..]),
        // Every download breaks off half way, and must be resumed.
        (false, None) => (status, plain, &file[..size / 2]),
        (false, Some(start)) => ("206 Partial Content", format!("Content-Length: {}", size - start), &file[start..]),
    };
    write!(stream, "HTTP/1.1 {status}\r\n{about}\r\nConnection: close\r\n\r\n").unwrap();
    stream.write_all(body).unwrap();
}

#[test]
fn a_renamed_model_is_followed() {
    let (mut user, _) = online_user();
    user.set("HF_TOKEN", TOKEN);
    assert_eq!(user.json(&[&DEFAULT_MODEL[..], &["--model", "old/name"]].concat())["input_size"], 336);
}

#[test]
fn the_default_model_is_fetched_once_at_its_revision_with_the_saved_token() {
    let (user, requests) = online_user();
    fs::create_dir_all(user.file(".cache/huggingface")).unwrap();
    fs::write(user.file(".cache/huggingface/token"), format!("{TOKEN}\n")).unwrap();
    let wanted = user.json(&[&DEFAULT_MODEL[..], &["--model", "mini"]].concat())["results"].take();

    assert_eq!(user.json(&DEFAULT_MODEL)["results"], wanted);
    let mut paths: Vec<String> = requests.try_iter().collect();
    paths.dedup();
    let files = ["config.json", "tokenizer.json", "model.safetensors"];
    assert_eq!(paths, files.map(|file| format!("/facebook/sam3/resolve/{REVISION}/{file}")));

    assert_eq!(user.json(&DEFAULT_MODEL)["results"], wanted);
    assert_eq!(requests.try_iter().count(), 0);
}

#[test]
fn a_gated_or_unknown_model_says_what_to_do() {
    let (mut user, _) = online_user();
    user.is_refused(&DEFAULT_MODEL, &["facebook/sam3", "gated", "HF_TOKEN"]);
    user.set("HF_TOKEN", "other");
    user.is_refused(&DEFAULT_MODEL, &["your token", "ask for access"]);
    user.set("HF_TOKEN", TOKEN);
    user.is_refused(
        &[&DEFAULT_MODEL[..], &["--model", "some/nothing@v2"]].concat(),
        &["some/nothing", "check the name"],
    );
}

#[test]
fn offline_nothing_is_asked() {
    let (mut user, requests) = online_user();
    user.set("HF_HUB_OFFLINE", "true");
    user.is_refused(&DEFAULT_MODEL, &["HF_HUB_OFFLINE", "huggingface/hub"]);
    assert_eq!(requests.try_iter().count(), 0);
}

#[test]
fn a_sam3_pt_that_the_python_client_cached_is_used() {
    let (mut user, requests) = online_user();
    user.set("HF_HUB_CACHE", "elsewhere");
    let snapshot = user.file(&format!("elsewhere/models--facebook--sam3/snapshots/{REVISION}"));
    fs::create_dir_all(&snapshot).unwrap();
    for (from, to) in
        [("config.json", "config.json"), ("tokenizer.json", "tokenizer.json"), ("model.safetensors", "sam3.pt")]
    {
        fs::copy(mini_file(from), snapshot.join(to)).unwrap();
    }
    assert_eq!(user.json(&DEFAULT_MODEL)["input_size"], 336);
    assert_eq!(requests.try_iter().count(), 0);
}
