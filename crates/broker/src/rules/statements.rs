//! Which statements a caller may see, and what its own say about this broker.

use std::{
    collections::{BTreeSet, HashSet},
    ops::Range,
    sync::Arc,
};

use futures_util::{Stream, StreamExt, stream};
use veilbus_envelope::{
    Result, error,
    ledger::{Ledger, fork},
    signature::Unverified,
    statement::{ChainId, Statement},
    topic::denied,
};
use veilbus_store::Store;
use veilbus_wire::{
    ConfirmationDifference, ConfirmationsRequest, Head, HeadsRequest, StatementPage, StatementsRequest,
};

use super::{
    access::Access,
    caller::{Caller, CallerKind},
    confirmations,
};
use crate::signals::Signals;

/// The part of the broker that hands out statements.
pub struct Statements {
    store: Arc<Store>,
    access: Arc<Access>,
    signals: Arc<Signals>,
}

/// The answer to a request for statements, which is read from the store a page at a time.
pub struct StatementPages {
    store: Arc<Store>,
    chain: ChainId,
    unsent: Range<u64>,
    /// The page with the topic's confirmation, which comes last.
    confirmation: Option<StatementPage>,
}

impl Statements {
    pub(super) fn new(store: &Arc<Store>, access: &Arc<Access>, signals: &Arc<Signals>) -> Self {
        Self { store: store.clone(), access: access.clone(), signals: signals.clone() }
    }

    /// The statements of a chain that follow the caller's newest, if it may see them.
    pub fn pages(&self, caller: &Caller, request: &StatementsRequest) -> Result<StatementPages> {
        let ledger = self.store.ledger();
        let chain = request.chain.parse::<ChainId>()?.within(ledger.id());
        if request.deletion {
            let unsent = self.deletion_after(caller, &ledger, &chain, &request.newest)?;
            return Ok(StatementPages { store: self.store.clone(), chain, unsent, confirmation: None });
        }
        let unsent = self.unknown_to(caller, &ledger, &chain, &request.newest)?;
        let confirmation = request
            .confirmation_s
            .and_then(|held_s| confirmations::last_page(&ledger, &chain, &unsent, held_s));
        Ok(StatementPages { store: self.store.clone(), chain, unsent, confirmation })
    }

    /// The newest statement of each chain that the authority or a relay asks about, unless it has that statement.
    pub fn heads(&self, request: &HeadsRequest) -> Result<impl Stream<Item = Result<Head>> + use<>> {
        let ledger = self.store.ledger();
        let named: BTreeSet<ChainId> =
            request.chains.iter().map(|chain| chain.parse()).collect::<Result<_>>()?;
        let mut chains = Vec::from_iter(named);
        if chains.is_empty() {
            chains.extend(ledger.chains().cloned());
            if request.foreign {
                chains.extend(ledger.foreign_chains().cloned());
            }
        }
        let known: HashSet<_> = request.known.iter().map(|hash| &hash[..]).collect();
        let mut heads = Vec::new();
        for chain in chains {
            let Some(hash) = ledger.last_hash(&chain) else { continue };
            let length = ledger.length(&chain);
            heads.push(head(self.store.clone(), chain, length, known.contains(&hash.0[..])));
        }
        Ok(stream::iter(heads).then(|head| head))
    }

    /// The topics for which this broker's confirmation has another time than the caller's.
    pub fn confirmations(&self, request: ConfirmationsRequest) -> Vec<ConfirmationDifference> {
        confirmations::differences(&self.store.ledger(), request.held_s)
    }

    fn unknown_to(
        &self,
        caller: &Caller,
        ledger: &Ledger,
        chain: &ChainId,
        newest: &[u8],
    ) -> Result<Range<u64>> {
        // A signed statement that the broker lacks proves a rollback, whatever the stale grants say.
        let known = self.compare(caller, ledger, chain, newest)?;
        let length = ledger.length(chain);
        if matches!(caller.kind, CallerKind::Authority | CallerKind::Relay) {
            return Ok(known..length);
        }
        let visible = visible_length(caller, ledger, chain);
        if chain.is_foreign() {
            return Ok(known..visible.unwrap_or(0));
        }
        if visible.is_none() && known <= length {
            return Err(match chain {
                ChainId::Topic(name) => denied(name, "use"),
                _ => error!(Denied, "only the authority may ask for the roster"),
            });
        }
        self.access.check_caught_up(&self.store.ledger(), chain)?;
        Ok(known..visible.unwrap_or(0))
    }

    /// The place of the statement that deleted a topic, for a caller who shows that it knew the topic before.
    fn deletion_after(
        &self,
        caller: &Caller,
        ledger: &Ledger,
        chain: &ChainId,
        newest: &[u8],
    ) -> Result<Range<u64>> {
        let ChainId::Topic(name) = chain else { return Ok(0..0) };
        let known = self.compare(caller, ledger, chain, newest)?;
        let deletion = ledger.topic_ever(name).and_then(|topic| topic.last_deletion);
        Ok(match deletion {
            Some(index) if caller.kind == CallerKind::Member && (1..=index).contains(&known) => {
                index..index + 1
            }
            _ => 0..0,
        })
    }

    /// How many statements of the chain the caller has, once it is clear that they are the broker's too.
    fn compare(&self, caller: &Caller, ledger: &Ledger, chain: &ChainId, newest: &[u8]) -> Result<u64> {
        if newest.is_empty() {
            return Ok(0);
        }
        let newest = Unverified::<Statement>::parse(newest)?;
        let index = newest.claim.index;
        match ledger.hash_at(chain, index) {
            Some(known) if known == newest.digest => {}
            // The caller checks what follows, and this broker has no duty to be up to date on it.
            _ if chain.is_foreign() => {}
            _ if newest.check(ledger.key()).is_err() || newest.claim.change.chain() != *chain => {
                return Err(error!(Invalid, "the statement shown is not one of `{chain}`"));
            }
            Some(_) => return Err(fork(chain, index)),
            // Members learn the zone's chain from zone.pub too, so they may be ahead on that one.
            None if *chain == ChainId::Zone => {}
            // The authority saves a change before it pushes it, and its other commands may come between.
            None if caller.kind == CallerKind::Authority => self.signals.for_authority.notify(),
            None => self.access.mark_behind(chain, index + 1),
        }
        Ok(index.saturating_add(1))
    }
}

impl StatementPages {
    pub async fn next(&mut self) -> Result<Option<StatementPage>> {
        if self.unsent.is_empty() {
            return Ok(self.confirmation.take());
        }
        let statements = self.store.statement_page(self.chain.clone(), self.unsent.clone()).await?;
        self.unsent.start += statements.len() as u64;
        Ok(Some(StatementPage { statements, ..StatementPage::default() }))
    }
}

/// How many of the chain's statements a member or a linked zone may see, if it may know of the chain.
fn visible_length(caller: &Caller, ledger: &Ledger, chain: &ChainId) -> Option<u64> {
    let length = ledger.length(chain);
    match chain {
        ChainId::Zone => Some(length),
        ChainId::Roster => None,
        ChainId::Topic(name) => {
            let topic = ledger.topic_ever(name)?;
            match topic.links.get(&caller.zone_id()) {
                // A zone learns that its link was removed, and nothing later.
                Some(link) => Some(link.ended.map_or(length, |index| index + 1)),
                None => topic.admits(&caller.id).then_some(length),
            }
        }
        ChainId::Foreign(_, there) => {
            let ChainId::Topic(name) = &**there else { return None };
            let topic = ledger.topic(name)?;
            let is_upstream = topic.upstream_chains().any(|upstream| upstream == *chain);
            (is_upstream && topic.admits(&caller.id)).then_some(length)
        }
    }
}

async fn head(store: Arc<Store>, chain: ChainId, length: u64, is_known: bool) -> Result<Head> {
    if is_known {
        return Ok(Head { known: chain.to_string(), ..Head::default() });
    }
    let foreign = if chain.is_foreign() { chain.to_string() } else { String::new() };
    let newest = store.statements(chain, length - 1..length).await?.pop();
    Ok(Head { newest: newest.unwrap_or_default(), foreign, known: String::new() })
}
