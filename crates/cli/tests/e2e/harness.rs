//! A zone in a temporary folder, with its broker in a process of its own.

use std::{
    fs,
    io::{BufRead, BufReader, Read, Write},
    net::TcpListener,
    path::{Path, PathBuf},
    process::{Child, ChildStdin, Command, Stdio},
    sync::{
        atomic::{AtomicU32, Ordering},
        mpsc::{self, Receiver},
    },
    thread,
    time::{Duration, Instant},
};

use rand::Rng;
use serde_json::Value;
use tempfile::TempDir;

/// Only a hung test waits this long.
const PATIENCE: Duration = Duration::from_secs(120);

pub struct Zone {
    broker: Option<Running>,
    /// What brokers that have been stopped wrote to standard error.
    pub broker_log: String,
    pub address: String,
    folder: TempDir,
}

impl Zone {
    /// The authority `hq`, its running broker `srv`, and the members named.
    pub fn new(members: &str) -> Self {
        let mut zone = Self::empty();
        zone.hq(&format!("authority init --zone hq --broker {}", zone.address));
        zone.hq("authority new-broker srv");
        zone.start_broker();
        for name in members.split_whitespace() {
            zone.run(name, &format!("join hq/zone.pub --name {name}")).ok();
            zone.hq(&format!("member add {name}/card.pub"));
        }
        zone
    }

    /// Also the topic `t`, made with `options`, on which alice publishes and bob subscribes.
    pub fn with_topic(options: &str, others: &str) -> Self {
        let zone = Self::new(&format!("alice bob {others}"));
        zone.hq(&format!("topic create t {options}"));
        zone.hq("grant t alice --publish");
        zone.hq("grant t bob --subscribe");
        zone
    }

    /// The attribute topic `t`, on which alice publishes, and the other members named with their policies.
    pub fn with_attributes(options: &str, readers: &[(&str, &str)]) -> Self {
        let zone = Self::new(&readers.iter().fold("alice".to_owned(), |names, (name, _)| names + " " + name));
        let attributes = "--attr dept=cardiology,oncology,surgery --attr urgent --attr level=0..7";
        zone.hq(&format!("topic create t --lock attribute {attributes} {options}")).says("experimental");
        zone.hq("grant t alice --publish");
        for (name, policy) in readers.iter().filter(|(_, policy)| !policy.is_empty()) {
            zone.grant(name, policy).ok();
        }
        zone
    }

    /// `words` are the members, and any options.
    pub fn grant(&self, words: &str, policy: &str) -> Ended {
        Running::start(self.command("hq", &format!("grant t --subscribe {words}")).args(["--policy", policy]))
            .finish()
    }

    pub fn empty() -> Self {
        let folder = TempDir::new().unwrap();
        Self { broker: None, broker_log: String::new(), address: free_address(), folder }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::write(self.path(name), bytes).unwrap();
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    /// Replaces the folder `to` with a copy of `from`.
    pub fn copy(&self, from: &str, to: &str) {
        let (from, to) = (self.path(from), self.path(to));
        if to.exists() {
            fs::remove_dir_all(&to).unwrap();
        }
        for file in files_under(&from) {
            let copy = to.join(file.strip_prefix(&from).unwrap());
            fs::create_dir_all(copy.parent().unwrap()).unwrap();
            fs::copy(file, copy).unwrap();
        }
    }

    pub fn start_broker(&mut self) {
        let mut broker = self.spawn("srv", "broker");
        broker.await_stderr("listening on");
        self.broker = Some(broker);
    }

    /// `kill -9`.
    pub fn kill_broker(&mut self) {
        self.broker_log += &self.broker.take().unwrap().kill().stderr;
    }

    /// `words` are split at spaces.
    pub fn command(&self, home: &str, words: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_veilbus"));
        command.args(["--home", home]).args(words.split_whitespace()).current_dir(self.folder.path());
        command
    }

    pub fn spawn(&self, home: &str, words: &str) -> Running {
        Running::start(&mut self.command(home, words))
    }

    /// Starts a `sub`, and waits until it is attached.
    pub fn follow(&self, home: &str, words: &str) -> Running {
        let mut reader = self.spawn(home, words);
        reader.await_stderr("subscribed");
        reader
    }

    pub fn run(&self, home: &str, words: &str) -> Ended {
        self.spawn(home, words).finish()
    }

    pub fn pipe(&self, home: &str, words: &str, input: impl AsRef<[u8]>) -> Ended {
        let mut running = self.spawn(home, words);
        // A command that refuses may end without reading.
        drop(running.stdin.as_mut().unwrap().write_all(input.as_ref()));
        running.finish()
    }

    /// Runs a command of the authority, which must succeed.
    #[track_caller]
    pub fn hq(&self, words: &str) -> Ended {
        self.run("hq", words).ok()
    }

    /// Publishes each of `messages` on `t` in a batch of its own, all in one run.
    pub fn publish_singly(&self, member: &str, messages: &[&str]) {
        use veilbus_client::{Client, Labels, PublishOptions};
        tokio::runtime::Runtime::new().unwrap().block_on(async {
            let client = Client::open(self.path(member)).unwrap();
            let publisher = client.publisher("t", PublishOptions::new()).await.unwrap();
            for message in messages {
                publisher.publish(message.as_bytes(), &Labels::new()).await.unwrap();
            }
        });
    }

    /// All of `t` that the member can read, which must end well.
    #[track_caller]
    pub fn history(&self, member: &str) -> Vec<String> {
        self.run(member, "sub t --no-follow").ok().lines()
    }

    pub fn info(&self) -> Value {
        self.hq("topic info t --json").json()
    }
}

/// A port below the range that outgoing connections use, so that a restarted broker gets it back.
fn free_address() -> String {
    static TAKEN: AtomicU32 = AtomicU32::new(0);
    loop {
        let port =
            10_000 + (std::process::id().wrapping_mul(211) + TAKEN.fetch_add(1, Ordering::Relaxed)) % 20_000;
        let address = format!("127.0.0.1:{port}");
        if TcpListener::bind(&address).is_ok() {
            return address;
        }
    }
}

pub fn files_under(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    entries.flat_map(|path| if path.is_dir() { files_under(&path) } else { vec![path] }).collect()
}

pub fn noise(bytes: usize) -> Vec<u8> {
    let mut noise = vec![0; bytes];
    rand::rng().fill_bytes(&mut noise);
    noise
}

pub fn contains(haystack: &[u8], needle: &[u8]) -> bool {
    haystack.windows(needle.len()).any(|window| window == needle)
}

pub struct Running {
    child: Child,
    stdin: Option<ChildStdin>,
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
            let (mut pipe, mut line) = (BufReader::new(pipe), Vec::new());
            while pipe.read_until(b'\n', &mut line).unwrap() > 0
                && sender.send(std::mem::take(&mut line)).is_ok()
            {}
        });
        Self { coming, seen: Vec::new() }
    }

    fn wait(&mut self, enough: impl Fn(&[Vec<u8>]) -> bool) -> bool {
        while !enough(&self.seen) {
            let Ok(line) = self.coming.recv_timeout(PATIENCE) else { return false };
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
        let (stdout, stderr) =
            (Lines::new(child.stdout.take().unwrap()), Lines::new(child.stderr.take().unwrap()));
        Self { stdin: child.stdin.take(), child, stdout, stderr }
    }

    pub fn feed(&mut self, input: impl AsRef<[u8]>) {
        self.stdin.as_mut().unwrap().write_all(input.as_ref()).unwrap();
    }

    #[track_caller]
    pub fn await_stderr(&mut self, start: &str) {
        let found =
            self.stderr.wait(|seen| seen.last().is_some_and(|line| line.starts_with(start.as_bytes())));
        assert!(found, "no `{start}` in: {}", self.stop().stderr);
    }

    #[track_caller]
    pub fn await_lines(&mut self, count: usize) {
        assert!(
            self.stdout.wait(|seen| seen.len() >= count),
            "fewer than {count} lines: {}",
            self.stop().stderr
        );
    }

    /// Closes standard input, and waits for the end.
    #[track_caller]
    pub fn finish(mut self) -> Ended {
        self.stdin = None;
        let deadline = Instant::now() + PATIENCE;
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

pub struct Ended {
    status: Option<i32>,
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
