//! The files that carry the authority's changes to a broker or a member across an air gap.

use std::{collections::BTreeMap, io::Write, sync::Arc};

use veilbus_envelope::{
    Context, Result,
    lock::{Holder, Lock},
    signature::KeyId,
    statement::ChainId,
    topic::Topic,
};
use veilbus_protocol::{
    bundle,
    wire::{Update, update},
};

use crate::{
    Authority,
    issue::{Order, issue},
    secrets, unknown,
};

impl Authority {
    /// Writes all that a broker could lack, since one across an air gap cannot be asked.
    pub fn export<W: Write>(&mut self, out: W) -> Result<W> {
        let mut statements = self.statements_after(&BTreeMap::new())?;
        statements.extend(self.ledger.topics().filter_map(|topic| Update::confirmation(topic)));
        let orders = self.orders(self.ledger.topics().cloned().collect(), |_, _, _| true)?;
        self.write_bundle(out, &self.ledger.id(), statements, orders)
    }

    /// Writes what one member needs to seal and open with no broker in reach, and no broker's secret.
    pub fn export_for<W: Write>(&mut self, name: &str, out: W) -> Result<W> {
        let member =
            self.ledger.roster().id_of(name).ok_or_else(|| unknown("member", name, "member list"))?;
        let topics: Vec<_> = self.ledger.topics().filter(|topic| topic.admits(&member)).cloned().collect();
        let hidden =
            self.ledger.chains().chain(self.ledger.foreign_chains()).filter(|chain| {
                **chain != ChainId::Zone && topics.iter().all(|topic| topic.chain() != **chain)
            });
        let lengths = hidden.map(|chain| (chain.clone(), self.ledger.length(chain))).collect();
        let mut statements = self.statements_after(&lengths)?;
        statements.extend(topics.iter().filter_map(|topic| Update::confirmation(topic)));
        let orders = self.orders(topics, |topic, epoch, holder| match holder.reader {
            None => {
                epoch == topic.epoch()
                    && topic.may_publish(&member)
                    && holder.publisher == topic.scope(&member)
            }
            Some((reader, _)) => reader == member && topic.lock().is_ok_and(Lock::is_compact),
        })?;
        self.write_bundle(out, &member, statements, orders)
    }

    fn orders(
        &mut self,
        topics: Vec<Arc<Topic>>,
        wanted: impl Fn(&Topic, u64, &Holder) -> bool,
    ) -> Result<Vec<Order>> {
        let mut orders = Vec::new();
        for topic in topics {
            for epoch in topic.first_epoch..=topic.epoch() {
                let holders = topic.holders(epoch).filter(|holder| wanted(&topic, epoch, holder)).collect();
                if let Some(secret) =
                    self.database.read(|db| secrets::get(db, &self.home.identity, &topic.name, epoch))?
                {
                    orders.push(self.order(topic.clone(), epoch, secret, holders)?);
                }
            }
        }
        Ok(orders)
    }

    fn write_bundle<W: Write>(
        &self,
        out: W,
        addressee: &KeyId,
        statements: Vec<Update>,
        orders: Vec<Order>,
    ) -> Result<W> {
        const FAILED: &str = "cannot write the updates";
        let mut bundle = bundle::Writer::new(out, &self.ledger.id(), addressee).context(FAILED)?;
        statements.iter().try_for_each(|update| bundle.write(update)).context(FAILED)?;
        issue(&self.home.identity, &self.ledger, orders, |mut update| {
            if let Some(update::Update::EpochKey(key) | update::Update::ReaderKey(key)) = &mut update.update
                && *addressee != self.ledger.id()
            {
                key.broker_part.clear();
            }
            bundle.write(&update).context(FAILED)
        })?;
        bundle.finish().context(FAILED)
    }
}
