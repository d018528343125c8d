//! Asking a broker whether its store was restored.

use veilbus_envelope::{Result, codec, generation::RestoreReport};

use crate::{Connection, from_status, wire::RestoreRequest};

impl Connection {
    /// The broker's report, if its store waits for the authority to sign new generations. Nothing is verified.
    pub async fn restore_report(&self) -> Result<Option<RestoreReport>> {
        let report = self.rpc().restore(RestoreRequest {}).await.map_err(from_status)?.into_inner().report;
        (!report.is_empty()).then(|| codec::decode(&report)).transpose()
    }
}
