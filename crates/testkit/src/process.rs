//! A running command, and what it left when it ended.

use std::{
    io::{BufRead, BufReader, Read, Write},
    process::{Child, ChildStdin, Command, Stdio},
    sync::mpsc::{self, Receiver},
    thread,
    time::{Duration, Instant},
};

use serde_json::Value;

use crate::contains;

/// Only a hung test waits this long.
const HANG_TIMEOUT: Duration = Duration::from_secs(120);

/// Waits for something that other processes bring about.
#[track_caller]
pub fn eventually(mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + HANG_TIMEOUT;
    while !holds() {
        assert!(Instant::now() < deadline, "it never came true");
        thread::sleep(Duration::from_millis(30));
    }
}

/// A process whose output is being collected. Dropping it kills the process.
pub struct Running {
    child: Child,
    pub stdin: Option<ChildStdin>,
    stdout: Lines,
    stderr: Lines,
}

struct Lines {
    coming: Receiver<Vec<u8>>,
    seen: Vec<Vec<u8>>,
}

impl Lines {
    fn new(pipe: impl Read + Send + 'static) -> Self {
        let (sender, coming) = mpsc::channel();
        thread::spawn(move || {
            let mut pipe = BufReader::new(pipe);
            let mut line = Vec::new();
            while pipe.read_until(b'\n', &mut line).unwrap() > 0
                && sender.send(std::mem::take(&mut line)).is_ok()
            {}
        });
        Self { coming, seen: Vec::new() }
    }

    fn wait(&mut self, enough: impl Fn(&[Vec<u8>]) -> bool) -> bool {
        while !enough(&self.seen) {
            let Ok(line) = self.coming.recv_timeout(HANG_TIMEOUT) else { return false };
            self.seen.push(line);
        }
        true
    }

    fn all(&mut self) -> Vec<u8> {
        self.seen.drain(..).chain(&self.coming).flatten().collect()
    }
}

impl Running {
    pub fn start(command: &mut Command) -> Self {
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let stdout = Lines::new(child.stdout.take().unwrap());
        let stderr = Lines::new(child.stderr.take().unwrap());
        Self { stdin: child.stdin.take(), child, stdout, stderr }
    }

    #[track_caller]
    pub fn feed(&mut self, input: impl AsRef<[u8]>) {
        let written = self.stdin.as_mut().unwrap().write_all(input.as_ref());
        assert!(written.is_ok(), "the command has ended: {}", self.stop().stderr);
    }

    #[track_caller]
    pub fn await_stderr(&mut self, start: &str) {
        let found =
            self.stderr.wait(|seen| seen.last().is_some_and(|line| line.starts_with(start.as_bytes())));
        assert!(found, "no `{start}` in: {}", self.stop().stderr);
    }

    /// Waits until any line so far has the words.
    #[track_caller]
    pub fn await_stderr_containing(&mut self, words: &str) {
        let found = self.stderr.wait(|seen| seen.iter().any(|line| contains(line, words.as_bytes())));
        assert!(found, "no `{words}` in: {}", self.stop().stderr);
    }

    #[track_caller]
    pub fn await_lines(&mut self, count: usize) {
        assert!(
            self.stdout.wait(|seen| seen.len() >= count),
            "fewer than {count} lines: {}",
            self.stop().stderr
        );
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, name: &str) {
        let kill = format!("kill -{name} {}", self.id());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    }

    /// Closes standard input, and waits for the end.
    #[track_caller]
    pub fn finish(mut self) -> Ended {
        self.stdin = None;
        let deadline = Instant::now() + HANG_TIMEOUT;
        while self.child.try_wait().unwrap().is_none() {
            assert!(Instant::now() < deadline, "the command hangs: {}", self.stop().stderr);
            thread::sleep(Duration::from_millis(2));
        }
        self.stop()
    }

    pub fn kill(mut self) -> Ended {
        self.stop()
    }

    fn stop(&mut self) -> Ended {
        self.child.kill().unwrap();
        let status = self.child.wait().unwrap().code();
        Ended { status, stdout: self.stdout.all(), stderr: String::from_utf8(self.stderr.all()).unwrap() }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        drop(self.child.kill().and_then(|()| self.child.wait()));
    }
}

/// The status and output of a process that has ended. Its checks return it, so that they can be chained.
pub struct Ended {
    pub status: Option<i32>,
    pub stdout: Vec<u8>,
    pub stderr: String,
}

impl Ended {
    #[track_caller]
    pub fn ok(self) -> Self {
        self.exits(0, "")
    }

    /// Checks the status, and that standard error has `words`.
    #[track_caller]
    pub fn exits(self, status: i32, words: &str) -> Self {
        assert_eq!(self.status, Some(status), "{}", self.stderr);
        self.says(words)
    }

    #[track_caller]
    pub fn says(self, words: &str) -> Self {
        assert!(self.stderr.contains(words), "no `{words}` in: {}", self.stderr);
        self
    }

    /// Status 3 and no bytes.
    #[track_caller]
    pub fn denied(self) {
        assert_eq!(self.exits(3, "error: ").stdout, b"");
    }

    pub fn lines(&self) -> Vec<String> {
        str::from_utf8(&self.stdout).unwrap().lines().map(str::to_owned).collect()
    }

    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.stdout).unwrap()
    }

    pub fn json_lines(&self) -> Vec<Value> {
        self.lines().iter().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}
