//! `veilbus mqtt`.

use std::{
    convert::Infallible,
    io::{self, IsTerminal, Read},
    net::SocketAddr,
    path::{Path, PathBuf},
};

use clap::Args;
use tokio::{
    net::{TcpListener, lookup_host},
    task::spawn_blocking,
};
use veilbus_envelope::{Context, Error, Name, Result, error, zone::Address};
use veilbus_home::files::decode_text;
use veilbus_mqtt::{Access, Gateway, Options, Origin, Sockets, TlsFiles, hash_password};
use zeroize::Zeroizing;

use crate::{
    Reach,
    report::{self, READY},
    signals::{self, Hangups},
};

/// MQTT's limit on a password is 65,535 bytes, which may take twice as many in UTF-16.
const PASSWORD_INPUT_BYTES_MAX: usize = 256 << 10;

#[derive(Args)]
pub struct Serve {
    /// Where to listen; beyond loopback it needs logins, and TLS or --allow-plaintext [default: 127.0.0.1:1883, or 8883 with TLS]
    #[arg(long, value_name = "ADDR")]
    listen: Option<Address>,
    /// Also take MQTT over WebSockets at this address, under the same rules
    #[arg(long, value_name = "ADDR")]
    listen_ws: Option<Address>,
    /// Keep the whole MQTT tree in this topic [default: a name's first level is its topic]
    #[arg(long, value_name = "TOPIC")]
    topic: Option<Name>,
    /// Tell MQTT 5 clients who sent each message, in the user properties veilbus-publisher and veilbus-zone
    #[arg(long)]
    show_publisher: bool,
    /// Serve /health and /metrics over plain HTTP here
    #[arg(long, value_name = "ADDR")]
    metrics: Option<Address>,
    #[command(flatten)]
    protection: Protection,
    /// Print a password's hash for the users file, and exit; it is read from the terminal or standard input
    #[arg(long)]
    hash_password: bool,
    #[command(flatten)]
    reach: Reach,
}

#[derive(Args)]
struct Protection {
    /// Admit only these devices, one a line: NAME PASSWORD publish=FILTER subscribe=FILTER
    #[arg(long, value_name = "FILE")]
    users: Option<PathBuf>,
    /// Take passwords from this file of mosquitto_passwd; without --users, its users have no limits
    #[arg(long, value_name = "FILE")]
    passwords: Option<PathBuf>,
    /// Speak TLS, with this PEM certificate chain
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The certificate's PEM private key
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// Require a client certificate from this CA; its common name is the user's name
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_client_ca: Option<PathBuf>,
    /// Listen beyond loopback without TLS, so that the network sees passwords and messages
    #[arg(long, conflicts_with = "tls_cert")]
    allow_plaintext: bool,
    /// Let web pages from this origin connect, and no others [default: any with passwords, or else none]
    #[arg(long, value_name = "ORIGIN", requires = "listen_ws")]
    allow_origin: Vec<Origin>,
}

/// An address to listen on.
struct Port<'a> {
    flag: &'static str,
    wanted: &'a str,
    addresses: Vec<SocketAddr>,
}

impl Serve {
    pub async fn run(self, home: &Path) -> Result<()> {
        if self.hash_password {
            return print_hash().await;
        }
        let hangups = Hangups::listen()?;
        let access = self.protection.into_access();
        let default = if access.tls.is_some() { "127.0.0.1:8883" } else { "127.0.0.1:1883" };
        let wanted = self.listen.as_ref().map_or(default, Address::as_str);
        let port = Port::resolve("--listen", wanted).await?.protected_by(&access)?;
        let websocket_port = match &self.listen_ws {
            Some(wanted) => Some(Port::resolve("--listen-ws", wanted.as_str()).await?.protected_by(&access)?),
            None => None,
        };

        let options = Options { topic: self.topic, access, shows_publisher: self.show_publisher };
        let opening = Gateway::open(self.reach.client(home)?, home, options);
        let Some(gateway) = signals::unless_stopped(opening).await.transpose()? else { return Ok(()) };
        let mut sockets = Sockets { mqtt: port.bind().await?, websocket: None, monitor: None };
        if let Some(port) = websocket_port {
            let socket = port.bind().await?;
            tracing::info!(target: READY, "taking WebSockets on {}", local_address(&socket)?);
            sockets.websocket = Some(socket);
        }
        if let Some(wanted) = &self.metrics {
            let socket = Port::resolve("--metrics", wanted.as_str()).await?.bind().await?;
            tracing::info!(target: READY, "health and metrics at http://{}", local_address(&socket)?);
            sockets.monitor = Some(socket);
        }
        tracing::info!(target: READY, "listening on {}", local_address(&sockets.mqtt)?);
        tokio::select! {
            served = gateway.serve(sockets, signals::stopped()) => served,
            never = keep_reloading(&gateway, hangups) => match never {},
        }
    }
}

impl Protection {
    fn into_access(self) -> Access {
        let client_ca = self.tls_client_ca;
        Access {
            users: self.users,
            passwords: self.passwords,
            tls: self.tls_cert.zip(self.tls_key).map(|(chain, key)| TlsFiles { chain, key, client_ca }),
            allows_plaintext: self.allow_plaintext,
            origins: self.allow_origin,
        }
    }
}

impl<'a> Port<'a> {
    async fn resolve(flag: &'static str, wanted: &'a str) -> Result<Self> {
        let mut port = Self { flag, wanted, addresses: Vec::new() };
        port.addresses = lookup_host(wanted).await.map_err(|cause| port.cannot_listen(cause))?.collect();
        Ok(port)
    }

    /// Refuses an address that the gateway's protection is not enough for.
    fn protected_by(self, access: &Access) -> Result<Self> {
        for address in &self.addresses {
            access.check_exposure(*address)?;
        }
        Ok(self)
    }

    async fn bind(&self) -> Result<TcpListener> {
        TcpListener::bind(&*self.addresses).await.map_err(|cause| self.cannot_listen(cause))
    }

    fn cannot_listen(&self, cause: io::Error) -> Error {
        error!(Failed, "cannot listen on {}: {cause}", self.wanted)
            .with_hint(format!("choose another address with `{}`", self.flag))
    }
}

fn local_address(socket: &TcpListener) -> Result<SocketAddr> {
    socket.local_addr().context("cannot listen")
}

async fn keep_reloading(gateway: &Gateway, mut hangups: Hangups) -> Infallible {
    loop {
        hangups.next().await;
        match gateway.reload().await {
            Ok(()) => tracing::info!(target: READY, "reloaded the users and the certificates"),
            Err(failure) => {
                let hint = failure.hint().map(|hint| format!("; {hint}")).unwrap_or_default();
                tracing::error!("cannot reload, so the old users and certificates stay: {failure}{hint}");
            }
        }
    }
}

async fn print_hash() -> Result<()> {
    let hashing = spawn_blocking(|| {
        let password = if io::stdin().is_terminal() { ask_for_password()? } else { read_password()? };
        hash_password(password.as_bytes())
    });
    let hash = signals::or_exit(hashing).await.context("cannot hash the password")??;
    report::print(hash)
}

fn ask_for_password() -> Result<Zeroizing<String>> {
    let prompt =
        |words| rpassword::prompt_password(words).map(Zeroizing::new).context("cannot read the password");
    let password = prompt("Password: ")?;
    if prompt("The same again: ")? != password {
        return Err(error!(Invalid, "the two passwords differ"));
    }
    Ok(password)
}

/// Reads standard input, which must be one line.
fn read_password() -> Result<Zeroizing<String>> {
    let mut bytes = Zeroizing::new(Vec::with_capacity(PASSWORD_INPUT_BYTES_MAX));
    let mut input = io::stdin().take(PASSWORD_INPUT_BYTES_MAX as u64);
    input.read_to_end(&mut bytes).context("cannot read the password")?;
    let text = Zeroizing::new(decode_text(&bytes));
    let password = text.trim_end_matches(['\r', '\n']);
    if password.len() > u16::MAX.into() || password.contains(['\n', char::REPLACEMENT_CHARACTER]) {
        return Err(error!(Invalid, "a password must be one line of UTF-8 text, of less than 64 KiB"));
    }
    Ok(Zeroizing::new(password.into()))
}
