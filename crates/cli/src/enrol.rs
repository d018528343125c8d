//! Joining a zone, and the two text files that travel for it: `zone.pub` and cards.

use std::{
    fs::File,
    io::Read,
    path::{Path, PathBuf},
};

use clap::Args;
use serde_json::json;
use veilbus_client::Client;
use veilbus_envelope::{Context, Digest, Name, Result, error, identity::Card, zone::ZoneFile};
use veilbus_home::{CARD, Home, ZONE};

use crate::{
    listing::{Style, names},
    report::say,
};

/// A zone file grows by 5 KB with each change of its brokers.
const TEXT_BYTES_MAX: u64 = 16 << 20;

#[derive(Args)]
pub struct Join {
    /// The zone's public file, from its authority
    #[arg(value_name = "ZONE.PUB")]
    zone: PathBuf,
    /// Your name in the zone
    #[arg(long)]
    name: Name,
    /// Stop unless the zone has this fingerprint
    #[arg(long, value_name = "F", value_parser = fingerprint)]
    fingerprint: Option<String>,
}

impl Join {
    pub fn run(self, home: &Path) -> Result<()> {
        let (_, text) = read_zone(&self.zone, self.fingerprint.as_ref())?;
        Client::join(home, &text, &self.name)?;
        say(format_args!("card of {}: fingerprint {}", self.name, Home::open(home)?.identity.id()));
        say(format_args!(
            "next: send {} to the authority, who runs `veilbus member add`",
            home.join(CARD).display()
        ));
        Ok(())
    }
}

#[derive(Args)]
pub struct Whoami {
    #[command(flatten)]
    style: Style,
}

impl Whoami {
    pub fn run(self, home: &Path) -> Result<()> {
        let home = Home::open(home)?;
        let (identity, ledger) = (&home.identity, home.zone_ledger()?);
        let lines = [
            ("name", identity.name().to_string()),
            ("role", identity.role().to_string()),
            ("fingerprint", identity.id().to_string()),
            ("zone", ledger.zone().name().to_owned()),
            ("zone fingerprint", ledger.id().to_string()),
            ("home", home.path.display().to_string()),
        ];
        let mut object: serde_json::Value =
            lines.iter().map(|(label, value)| (label.replace(' ', "_"), &**value)).collect();
        object["brokers"] = json!(ledger.zone().addresses);
        self.style.show(&object, lines.into_iter().chain([("brokers", names(&ledger.zone().addresses))]))
    }
}

/// Reads a zone file and prints its fingerprint. Also returns its text.
pub fn read_zone(path: &Path, expected: Option<&String>) -> Result<(ZoneFile, String)> {
    let text = read_text(path, ZONE)?;
    let (file, ledger) = ZoneFile::from_text(&text).map_err(|cause| unusable(path, cause))?;
    confirm(&format!("zone {}", ledger.zone().name()), &ledger.id(), expected.map(std::slice::from_ref))?;
    Ok((file, text))
}

/// Reads cards and prints their fingerprints. If any are expected, each card must have one of them.
pub fn read_cards(paths: &[PathBuf], expected: &[String]) -> Result<Vec<Card>> {
    if !expected.is_empty() && expected.len() != paths.len() {
        return Err(error!(Invalid, "there are {} cards and {} fingerprints", paths.len(), expected.len())
            .with_hint("give one `--fingerprint` for each card"));
    }
    let read = |path: &PathBuf| {
        let card = Card::from_text(&read_text(path, CARD)?).map_err(|cause| unusable(path, cause))?;
        confirm(&format!("card of {}", card.name), &card.id(), (!expected.is_empty()).then_some(expected))?;
        Ok(card)
    };
    paths.iter().map(read).collect()
}

/// Drops the blanks, colons and dashes that people put between the digits.
pub fn fingerprint(text: &str) -> Result<String, String> {
    let digits = text.to_ascii_lowercase().replace(|c: char| c.is_whitespace() || ":-".contains(c), "");
    if digits.is_empty() { Err("it is empty".into()) } else { Ok(digits) }
}

fn confirm(what: &str, found: &Digest, expected: Option<&[String]>) -> Result<()> {
    say(format_args!("{what}: fingerprint {found}"));
    if expected.is_some_and(|expected| !expected.contains(&found.to_string())) {
        return Err(error!(Tampered, "the {what} does not have the fingerprint that you gave").with_hint(
            "compare all 64 digits with what `veilbus whoami` shows its owner; if they differ, do not use \
             this file",
        ));
    }
    Ok(())
}

fn read_text(path: &Path, usual_name: &str) -> Result<String> {
    if path.is_dir() {
        return Err(error!(Invalid, "{} is a folder", path.display())
            .with_hint(format!("name the file, as in {}", path.join(usual_name).display())));
    }
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| file.take(TEXT_BYTES_MAX + 1).read_to_end(&mut bytes));
    if read.context(format_args!("cannot read {}", path.display()))? as u64 > TEXT_BYTES_MAX {
        return Err(error!(Invalid, "{} is over 16 MiB, so it is no {usual_name}", path.display()));
    }
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}

fn unusable(path: &Path, cause: veilbus_envelope::Error) -> veilbus_envelope::Error {
    let hint = cause.hint().unwrap_or("check that it is the right file, or ask for it again").to_owned();
    cause.during(format_args!("cannot use {}", path.display())).with_hint(hint)
}
