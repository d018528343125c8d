//! Whose console this is.

use serde::Serialize;
use veilbus_envelope::{Name, Result, error, identity::Role, signature::KeyId};
use veilbus_home::Home;

#[derive(Serialize)]
pub struct Owner {
    pub name: Name,
    pub zone: String,
    pub is_authority: bool,
    #[serde(skip)]
    pub id: KeyId,
}

impl Owner {
    pub fn of(home: &Home) -> Result<Self> {
        Ok(Self {
            name: home.identity.name().clone(),
            zone: home.zone_ledger()?.zone().name().into(),
            is_authority: home.identity.role() == Role::Authority,
            id: home.identity.id(),
        })
    }

    pub fn check_authority(&self) -> Result<()> {
        if self.is_authority { Ok(()) } else { Err(error!(Denied, "this page needs the authority's home")) }
    }
}
