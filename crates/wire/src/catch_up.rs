//! Bringing one chain of a ledger up to a broker's.

use bytes::Bytes;
use veilbus_envelope::{
    Result, error,
    ledger::{Accepted, Ledger},
    statement::ChainId,
};

use crate::{StatementPage, StatementsRequest};

impl StatementsRequest {
    /// Asks for what `ledger` lacks of a chain. `newest` is the last statement of that chain that the caller holds.
    pub fn after(ledger: &Ledger, chain: &ChainId, newest: Option<Bytes>) -> Self {
        let confirmation_s = match chain {
            ChainId::Topic(name) => Some(ledger.topic(name).map_or(0, |topic| topic.confirmation_s())),
            _ => None,
        };
        Self { chain: chain.to_string(), newest: newest.unwrap_or_default(), confirmation_s, deletion: false }
    }
}

impl StatementPage {
    /// Verifies the page as the continuation of a chain, and adds what is new to `entries`, also before a failure.
    pub fn accept_into(
        self,
        ledger: &mut Ledger,
        chain: &ChainId,
        entries: &mut Vec<Accepted>,
    ) -> Result<()> {
        for statement in self.statements {
            let Some(entry) = ledger.accept_in(chain, statement)? else {
                return Err(error!(
                    Tampered: ProtocolViolation,
                    "the broker sent a statement that does not continue `{chain}`"
                ));
            };
            entries.push(entry);
        }
        if !self.confirmation.is_empty() {
            entries.extend(ledger.accept_confirmation(self.confirmation)?);
        }
        Ok(())
    }
}
