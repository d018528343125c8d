//! A broker's side of an air gap, whether or not the broker is running: sync files in, and restore reports out.

use std::{fs::File, path::Path};

use futures_util::stream;
use veilbus_envelope::{Result, generation::RestoreReport, zone::Address};
use veilbus_home::{Home, files::unreadable};
use veilbus_transport::{Connection, MissingKeys, SyncFile, Wanted};

use crate::broker::Broker;

/// Stores the sync file at `path` in the broker's `home`. If the broker is running, or keeps its zone in a cluster,
/// the file goes over the network, to `address` or else to the zone's own addresses.
pub async fn import_file(home: Home, path: &Path, address: Option<&Address>) -> Result<MissingKeys> {
    let file = File::open(path).map_err(|cause| unreadable(path, cause))?;
    let file = SyncFile::check(path, file, home.identity.zone_id())?;
    file.require_for_brokers()?;
    if let Some(stopped) = open_if_stopped(&home).await? {
        let stored = stopped.import(stream::iter(file.updates()?)).await;
        let lacking =
            stored.map_err(|cause| cause.during(format_args!("cannot use all of {}", path.display())))?;
        return MissingKeys::from_wire(lacking);
    }
    file.push(&dial(&home, address).await?).await
}

/// The report of the broker in `home`, if its store waits for the authority to sign new generations. The broker is
/// reached as by [`import_file`].
pub async fn restore_report(home: &Home, address: Option<&Address>) -> Result<Option<RestoreReport>> {
    match open_if_stopped(home).await? {
        Some(stopped) => stopped.restore_report().await,
        None => dial(home, address).await?.restore_report().await,
    }
}

/// The broker, unless it is running or keeps its zone in a cluster.
async fn open_if_stopped(home: &Home) -> Result<Option<Broker>> {
    match Broker::open(home.clone(), None).await? {
        Some(stopped) if !stopped.has_moved().await? => Ok(Some(stopped)),
        _ => Ok(None),
    }
}

async fn dial(home: &Home, address: Option<&Address>) -> Result<Connection> {
    let ledger = home.zone_ledger()?;
    let addresses = ledger.zone().addresses_or(address);
    Connection::dial(addresses, &home.identity, None, &ledger, Wanted::Root).await
}
