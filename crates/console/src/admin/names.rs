//! Names as an operator types them.

use veilbus_envelope::{Name, Result, error, ledger::Ledger};

/// Corrects the letter case of a member's name, or of a `@team`'s.
pub fn grantee(ledger: &Ledger, typed: &mut String) -> Result<()> {
    if typed.starts_with('@') {
        team(ledger, typed);
        return Ok(());
    }
    member(ledger, typed);
    let roster = ledger.roster();
    match roster.teams.keys().find(|team| team.eq_ignore_ascii_case(typed)) {
        Some(team) if roster.id_of(typed).is_none() => Err(error!(Invalid, "the zone has no member {typed}")
            .with_hint(format!("for the team, write @{team}"))),
        _ => Ok(()),
    }
}

pub fn member(ledger: &Ledger, typed: &mut String) {
    if let Some(name) = meant(ledger.roster().members().map(|(name, _)| name), typed) {
        *typed = name.to_string();
    }
}

/// A team that is new is made, so a slip of the shift key would otherwise make a second one.
pub fn team(ledger: &Ledger, typed: &mut String) {
    if let Some(name) = meant(ledger.roster().teams.keys(), typed.trim_start_matches('@')) {
        *typed = format!("@{name}");
    }
}

pub fn topic(ledger: &Ledger, typed: &mut String) {
    if let Some(name) = meant(ledger.topics().map(|topic| &topic.name), typed) {
        *typed = name.to_string();
    }
}

/// The one name that is `typed` but for its letter case. Where there are several, only the exact one will do.
fn meant<'a>(names: impl Iterator<Item = &'a Name>, typed: &str) -> Option<&'a Name> {
    let mut alike = names.filter(|name| name.eq_ignore_ascii_case(typed));
    alike.next().filter(|_| alike.next().is_none())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_in_another_case_is_taken_only_if_one_name_could_be_meant() {
        let names = ["bob", "Ward", "ward"].map(|name| name.parse::<Name>().unwrap());
        assert_eq!(meant(names.iter(), "BOB"), Some(&names[0]));
        assert_eq!(meant(names.iter(), "WARD"), None);
        assert_eq!(meant(names.iter(), "bo"), None);
    }
}
