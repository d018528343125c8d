//! `veilbus sync --in` and `--zone`.

use std::path::Path;

use veilbus_client::{Client, Imported};
use veilbus_envelope::{Reason, Result, identity::Role, zone::Address};
use veilbus_home::Home;

use crate::{Reach, exchange, report::say};

const LEARNT: &str = "this home knows all that the file says";

pub async fn sync_file(home: Home, file: &Path, broker: Option<Address>) -> Result<()> {
    let imported = match home.identity.role() {
        Role::Broker => {
            let missing = veilbus_broker::import_file(home.clone(), file, broker.as_ref()).await?;
            // The file is in force by now, even if it has shut out the broker that is asked here.
            if let Ok(Some(_)) = veilbus_broker::restore_report(&home, broker.as_ref()).await {
                say(
                    "warning: this store was restored, and takes no messages until the authority has signed that; \
                     write its report with `veilbus sync --out FILE` in this home",
                );
            }
            Imported::IntoBroker(missing)
        }
        _ => Reach::impatient(broker).client(&home.path)?.import(file).await?,
    };
    if let Imported::IntoBroker(missing) = imported {
        say("every change in the file is in force");
        return missing.check_none();
    }
    say(LEARNT);
    Ok(())
}

pub fn zone_file(home: Home, file: &Path) -> Result<()> {
    let home = home.require(Role::Member)?;
    let (_, text, _) = exchange::read_zone(file, None)?;
    let client = Client::open(&home.path)?;
    client.update_zone(&text).map_err(|cause| match cause.reason() {
        Some(Reason::OtherZone) => {
            cause.reworded(format_args!("{} is of another zone than this home", file.display()))
        }
        _ => cause,
    })?;
    say(LEARNT);
    Ok(())
}
