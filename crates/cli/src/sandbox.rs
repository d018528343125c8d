//! A zone in a temporary folder, run by real `veilbus` processes over loopback.

use std::{
    path::{Path, PathBuf},
    process::{Output, Stdio},
};

use tempfile::TempDir;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, Command},
};
use veilbus_client::Client;
use veilbus_envelope::{Context, Result, error};

pub struct Sandbox {
    // Declared first, so that the broker stops before its folder goes.
    broker: Option<Child>,
    address: String,
    folder: TempDir,
}

impl Sandbox {
    /// Founds the zone `hq` under `parent`, starts its broker `srv`, and adds `members`.
    pub async fn start(parent: &Path, members: &[&str]) -> Result<Self> {
        let folder = TempDir::with_prefix_in("veilbus-", parent).context("cannot make a temporary folder")?;
        // The zone names its broker before there is one, so the system is asked for a free port first.
        let address = std::net::TcpListener::bind("127.0.0.1:0")
            .and_then(|listener| listener.local_addr())
            .context("cannot listen on loopback")?
            .to_string();
        let mut sandbox = Self { broker: None, address, folder };
        sandbox.run("hq", &["authority", "init", "--zone", "hq", "--broker", &sandbox.address]).await?;
        sandbox.run("hq", &["authority", "new-broker", "srv"]).await?;
        sandbox.broker = Some(sandbox.spawn("srv", &["broker"], "listening on").await?);
        for name in members {
            sandbox.run(name, &["join", "hq/zone.pub", "--name", name]).await?;
            sandbox.run("hq", &["member", "add", &format!("{name}/card.pub")]).await?;
        }
        Ok(sandbox)
    }

    pub fn address(&self) -> &str {
        &self.address
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn broker_pid(&self) -> Option<u32> {
        self.broker.as_ref()?.id()
    }

    pub fn client(&self, member: &str) -> Result<Client> {
        Client::open(self.path(member))
    }

    pub fn command(&self, home: &str, args: &[&str]) -> Result<Command> {
        let mut command = Command::new(std::env::current_exe().context("cannot find this program")?);
        command.args(["--home", home]).args(args).current_dir(self.folder.path());
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
        Ok(command)
    }

    /// Runs a command to its end, whatever its status.
    pub async fn attempt(&self, home: &str, args: &[&str]) -> Result<Output> {
        self.command(home, args)?.output().await.context("cannot run this program")
    }

    /// Runs a command that must succeed, and returns its standard output.
    pub async fn run(&self, home: &str, args: &[&str]) -> Result<Vec<u8>> {
        succeeded(args, self.attempt(home, args).await?)
    }

    /// Starts a command, and waits for a line of its standard error that starts with `ready`.
    async fn spawn(&self, home: &str, args: &[&str], ready: &str) -> Result<Child> {
        let mut child = self.command(home, args)?.spawn().context("cannot run this program")?;
        let mut lines = BufReader::new(child.stderr.take().expect("standard error is piped")).lines();
        let mut said = Vec::new();
        while let Some(line) = lines.next_line().await.context("cannot read from a child process")? {
            if line.starts_with(ready) {
                // A full pipe would stall the child.
                tokio::spawn(async move {
                    tokio::io::copy(&mut lines.into_inner(), &mut tokio::io::sink()).await
                });
                return Ok(child);
            }
            said.push(line);
        }
        Err(error!(Failed, "`veilbus {}` ended early: {}", args.join(" "), said.join("; ")))
    }
}

pub fn succeeded(args: &[&str], output: Output) -> Result<Vec<u8>> {
    if output.status.success() {
        return Ok(output.stdout);
    }
    let said = String::from_utf8_lossy(&output.stderr).lines().collect::<Vec<_>>().join("; ");
    Err(error!(Failed, "`veilbus {}` failed: {said}", args.join(" ")))
}
