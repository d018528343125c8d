//! Zones in a temporary folder, with each server in a process of its own.

use std::{collections::HashMap, env, fs, io::Write, path::PathBuf, process::Command, sync::MutexGuard};

use serde_json::Value;
use tempfile::TempDir;
use veilbus_client::{Client, Labels, PublishOptions};

use crate::{
    Ended, Running, files_under, free_address,
    nats::{self, Servers},
};

/// A temporary folder of homes, and the servers that run in them.
///
/// Start with [`Zone::with_topic`], [`Zone::new`] or [`Zone::empty`]. Each method that takes `home` and `words`
/// runs `veilbus --home HOME WORDS` in the folder.
pub struct Zone {
    /// The servers that have been started, by their homes.
    servers: HashMap<String, Server>,
    /// What brokers that have been stopped wrote to standard error.
    pub broker_log: String,
    pub address: String,
    /// The home of the broker whose store is looked into.
    pub suspect: &'static str,
    /// Where the brokers that are no relays keep their zones, if not in their homes.
    pub nats: Option<Servers>,
    folder: TempDir,
    /// A zone whose addresses are fixed holds this lock until its servers are gone.
    pub fixed_ports: Option<MutexGuard<'static, ()>>,
}

struct Server {
    /// The words that started the server, and that start it again.
    words: String,
    process: Option<Running>,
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
        let names: Vec<&str> = readers.iter().map(|(name, _)| *name).collect();
        let zone = Self::new(&format!("alice {}", names.join(" ")));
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
        Self {
            servers: HashMap::new(),
            broker_log: String::new(),
            address: free_address(),
            suspect: "srv",
            nats: nats::on_jetstream().then(|| nats::start(1, ["", ""])),
            folder,
            fixed_ports: None,
        }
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
        let from = self.path(from);
        let to = self.path(to);
        if to.exists() {
            fs::remove_dir_all(&to).unwrap();
        }
        for file in files_under(&from) {
            let copy = to.join(file.strip_prefix(&from).unwrap());
            fs::create_dir_all(copy.parent().unwrap()).unwrap();
            fs::copy(file, copy).unwrap();
        }
    }

    /// Starts a server, and waits until it is ready.
    pub fn serve(&mut self, home: &str, words: &str) {
        let mut server = self.spawn(home, words);
        server.await_stderr("listening on");
        self.servers.insert(home.into(), Server { words: words.into(), process: Some(server) });
    }

    pub fn server(&mut self, home: &str) -> &mut Running {
        self.servers.get_mut(home).unwrap().process.as_mut().unwrap()
    }

    /// `kill -9`.
    pub fn kill(&mut self, home: &str) -> Ended {
        self.servers.get_mut(home).unwrap().process.take().unwrap().kill()
    }

    pub(crate) fn is_serving(&self, home: &str) -> bool {
        self.servers.get(home).is_some_and(|server| server.process.is_some())
    }

    pub fn await_end(&mut self, home: &str) -> Ended {
        self.servers.get_mut(home).unwrap().process.take().unwrap().finish()
    }

    pub fn resume(&mut self, home: &str) {
        self.serve(home, &self.servers[home].words.clone());
    }

    pub fn start_broker(&mut self) {
        self.serve("srv", &self.broker());
    }

    /// The words that start a broker on the store under test.
    pub fn broker(&self) -> String {
        format!("broker {}", self.nats.as_ref().map(Servers::options).unwrap_or_default())
    }

    /// The store of `srv`, as `store copy` names it.
    pub fn store_name(&self) -> String {
        self.nats.as_ref().map_or("srv".into(), Servers::url)
    }

    pub fn nats(&mut self) -> &mut Servers {
        self.nats.as_mut().unwrap()
    }

    pub fn kill_broker(&mut self) {
        let log = self.kill("srv").stderr;
        self.broker_log += &log;
    }

    /// Another zone, with its running broker `NAME-srv` and the members named.
    pub fn add_zone(&mut self, name: &str, members: &str) {
        self.run(name, &format!("authority init --zone {name} --broker {}", free_address())).ok();
        self.run(name, &format!("authority new-broker {name}-srv")).ok();
        self.serve(&format!("{name}-srv"), &self.broker());
        for member in members.split_whitespace() {
            self.run(member, &format!("join {name}/zone.pub --name {member}")).ok();
            self.run(name, &format!("member add {member}/card.pub")).ok();
        }
    }

    /// Starts a new relay of `zone`, and returns the option with which a member reaches it.
    pub fn add_relay(&mut self, zone: &str, name: &str, options: &str) -> String {
        self.run(zone, &format!("authority new-broker {name} --relay")).ok();
        self.start_relay(name, options)
    }

    /// [`Self::add_relay`], for one that has been appointed.
    pub fn start_relay(&mut self, name: &str, options: &str) -> String {
        let address = free_address();
        self.serve(name, &format!("broker --listen {address} {options}"));
        format!("--broker {address}")
    }

    /// `words` are split at spaces.
    pub fn command(&self, home: &str, words: &str) -> Command {
        let mut command = Command::new(program());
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
        tokio::runtime::Runtime::new().unwrap().block_on(async {
            let client = Client::open(self.path(member)).unwrap();
            let publisher = client.publisher("t", PublishOptions::new()).await.unwrap();
            for message in messages {
                publisher.publish(message.as_bytes(), &Labels::new()).await.unwrap();
            }
        });
    }

    /// Publishes each of `lines` on `t` as alice.
    #[track_caller]
    pub fn publish(&self, lines: &[String]) {
        self.pipe("alice", "pub t --lines", lines.join("\n")).ok();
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

/// The `veilbus` command that Cargo has built for the running test program.
fn program() -> PathBuf {
    if let Some(path) = env::var_os("CARGO_BIN_EXE_veilbus") {
        return path.into();
    }
    // A test program that is started without Cargo lies in `deps`, beside the command.
    env::current_exe().unwrap().parent().unwrap().with_file_name("veilbus")
}
