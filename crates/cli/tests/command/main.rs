//! The `lensing` binary, as a user runs it.

mod diagnostics;
mod hub;
mod images;
mod locate;
mod masks;
mod mock_hub;
mod onnx;
mod profile;
mod reports;
mod segment;
mod track;
mod video;
mod vits;

use std::path::PathBuf;
use std::process::{Command, Output};

use lensing_tests::{assert_refused, data};
use serde_json::Value;
use tempfile::TempDir;

/// A user with an empty home folder, who works in it and is offline.
struct User {
    home: TempDir,
    variables: Vec<(&'static str, String)>,
}

impl User {
    fn new() -> Self {
        let user = Self {
            home: tempfile::tempdir().unwrap(),
            variables: vec![("HF_HUB_OFFLINE", "1".into())],
        };
        std::fs::copy(data("sam3/scenes/scene-1.png"), user.file("street.png")).unwrap();
        user
    }

    fn file(&self, name: &str) -> PathBuf {
        self.home.path().join(name)
    }

    fn set(&mut self, variable: &'static str, value: impl Into<String>) {
        self.variables.push((variable, value.into()));
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_lensing"));
        command
            .current_dir(&self.home)
            .env_clear()
            .env("HOME", self.home.path())
            .envs(self.variables.iter().cloned());
        command.args(arguments);
        command
    }

    fn run(&self, arguments: &[&str]) -> Output {
        self.command(arguments).output().unwrap()
    }

    /// Runs `lensing segment --device cpu` with `arguments`.
    fn segment(&self, arguments: &[&str]) -> Output {
        self.run(&[&["segment", "--device", "cpu"], arguments].concat())
    }

    #[track_caller]
    fn json(&self, arguments: &[&str]) -> Value {
        let output = self.segment(&[arguments, &["--json"]].concat());
        assert!(
            output.status.success(),
            "{}",
            String::from_utf8_lossy(&output.stderr)
        );
        serde_json::from_slice(&output.stdout).unwrap()
    }

    /// Asserts exit status 1, no output, and one line of error that holds each of `words`.
    #[track_caller]
    fn is_refused(&self, arguments: &[&str], words: &[&str]) {
        let output = self.segment(arguments);
        assert_refused(Err::<(), _>(String::from_utf8_lossy(&output.stderr)), words);
        assert_eq!((output.status.code(), output.stdout.len()), (Some(1), 0));
    }
}
