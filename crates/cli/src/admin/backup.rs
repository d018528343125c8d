//! `veilbus authority backup` and `restore`.

use std::path::Path;

use veilbus_authority::Authority;
use veilbus_envelope::Result;
use veilbus_home::{Home, files::SECRET_MODE, outfile::Outfile, unlock};
use zeroize::Zeroizing;

use super::Route;
use crate::{
    exchange::{read_file, unusable},
    passphrase::Locking,
    report::say,
};

const BACKUP_BYTES_MAX: u64 = 4 << 30;

pub fn backup(home: &Path, file: &Path, locking: &Locking) -> Result<()> {
    let home = Home::open(home)?;
    locking.ask()?;
    let outfile = Outfile::new(file, SECRET_MODE)?;
    let passphrase = unlock::known();
    outfile.finish_with(&Authority::open(home)?.backup(passphrase.as_ref())?)?;
    say(format_args!("wrote {}; make another after each command that starts an epoch", file.display()));
    if passphrase.is_none() {
        say("warning: it has no passphrase, and whoever reads it owns the zone; `--passphrase` locks it");
    }
    Ok(())
}

pub async fn restore(home: &Path, file: &Path, route: Route) -> Result<()> {
    let bytes = Zeroizing::new(read_file(file, "backup", BACKUP_BYTES_MAX)?);
    let identity = Authority::restore(home, &bytes).map_err(|cause| unusable(file, cause))?.identity;
    say(format_args!("restored zone {}: fingerprint {}", identity.name(), identity.id()));
    let admin = route.open(home).await?;
    admin.authority.outdated().into_values().next().map_or(Ok(()), Err)?;
    match admin.connection() {
        Ok(_) => say("it is up to date with the broker"),
        Err(away) => {
            say(format_args!("warning: it has not caught up with the broker: {away}"));
            say(
                "hint: run `veilbus sync` with the broker in reach before any other command, or the zone's history may fork",
            );
        }
    }
    Ok(())
}
