//! The authority's newest confirmation of each topic's epoch.

use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use veilbus_envelope::{Result, ledger::Ledger};
use veilbus_home::{chains, db::Sql};

use crate::{
    Store,
    change::{Change, Event, Step},
};

impl Store {
    /// Checks a confirmation, and keeps it in place of an older one.
    pub async fn confirm(&self, confirmation: Bytes) -> Result<()> {
        // What is outdated or forged stays out of the journal.
        if Ledger::clone(&self.ledger()).accept_confirmation(confirmation.clone())?.is_none() {
            return Ok(());
        }
        self.engine.write(Confirm { confirmation }).await
    }
}

#[derive(Serialize, Deserialize)]
pub struct Confirm {
    confirmation: Bytes,
}

impl Change for Confirm {
    type Output = ();

    fn apply(&self, step: &mut Step) -> Sql<()> {
        let mut ledger = Ledger::clone(&step.ledger);
        let Some(entry) = ledger.accept_confirmation(self.confirmation.clone())? else { return Ok(()) };
        chains::save(step.db, &entry)?;
        step.ledger = Arc::new(ledger);
        step.events.push(Event::Confirmation);
        Ok(())
    }
}
