//! Members' cards, as an operator is shown them before adding them.

use serde::{Deserialize, Serialize};
use veilbus_authority::{Card, Name, Overview, Result, check_fingerprint};
use veilbus_home::files::decode_text;

/// The bytes of a file, or of a pasted text.
#[derive(Deserialize)]
pub struct CardFile(Vec<u8>);

#[derive(Serialize)]
pub struct Inspected {
    name: Name,
    fingerprint: String,
    /// The text to send back in a [`CheckedCard`].
    text: String,
    /// The fingerprint of the card that has this name in the zone, if one has.
    present: Option<String>,
}

/// A card, and the fingerprint that its owner has told the operator, which may be empty.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CheckedCard {
    text: String,
    fingerprint: String,
}

pub fn inspect(overview: &Overview, CardFile(bytes): CardFile) -> Result<Inspected> {
    let text = decode_text(&bytes);
    let card = Card::from_text(&text)?;
    let present = overview.ledger.roster().id_of(&card.name).map(|id| id.to_string());
    Ok(Inspected { fingerprint: card.id().to_string(), name: card.name, text, present })
}

impl CheckedCard {
    pub fn open(&self) -> Result<Card> {
        let card = Card::from_text(&self.text)?;
        if !self.fingerprint.trim().is_empty() {
            check_fingerprint(
                &format!("card of {}", card.name),
                &card.id().to_string(),
                &[&self.fingerprint],
            )?;
        }
        Ok(card)
    }
}
