//! The command's options for the Python package, whose keyword arguments are spelt and read as they are.
//!
//! Each function takes words such as `--retain=30d`, and gives what the admin SDK takes. It prints nothing.

use clap::{Args, Command, FromArgMatches, Subcommand};
use veilbus_authority::{BrokerOptions, InviteOptions, TopicChanges, TopicOptions};
use veilbus_envelope::{Error, Result, error};

use crate::admin::{invitations::Invite, topics, zone};

/// Reads the options of `veilbus topic create`.
pub fn create_topic(flags: Vec<String>) -> Result<TopicOptions> {
    match parse_subcommand("create", flags)? {
        topics::Command::Create { lock, settings, .. } => lock.options(&settings),
        _ => unreachable!("the subcommand is `create`"),
    }
}

/// Reads the options of `veilbus topic set`.
pub fn set_topic(flags: Vec<String>) -> Result<TopicChanges> {
    match parse_subcommand("set", flags)? {
        topics::Command::Set { settings, hops, .. } => settings.changes(hops),
        _ => unreachable!("the subcommand is `set`"),
    }
}

/// Reads the options of `veilbus authority new-broker`.
pub fn new_broker(flags: Vec<String>) -> Result<BrokerOptions> {
    match parse_subcommand("new-broker", flags)? {
        zone::Command::NewBroker { name, relay, lease, .. } => {
            Ok(zone::broker_options(name.as_deref(), relay, lease))
        }
        _ => unreachable!("the subcommand is `new-broker`"),
    }
}

/// Reads the options of `veilbus invite`.
pub fn invite(flags: Vec<String>) -> Result<InviteOptions> {
    parse::<Invite>(Invite::augment_args(bare_command()), flags)?.options()
}

/// Each of these subcommands has one argument, a name or a path. The caller keeps that, so a stand-in is parsed.
fn parse_subcommand<T: Subcommand>(name: &str, flags: Vec<String>) -> Result<T> {
    let mut words = vec![name.to_owned(), "stand-in".to_owned()];
    words.extend(flags);
    parse(T::augment_subcommands(bare_command()), words)
}

fn bare_command() -> Command {
    Command::new("veilbus").no_binary_name(true).disable_help_flag(true)
}

fn parse<T: FromArgMatches>(command: Command, words: Vec<String>) -> Result<T> {
    let matches = command.try_get_matches_from(words).map_err(invalid)?;
    T::from_arg_matches(&matches).map_err(invalid)
}

/// Keeps the first paragraph of clap's report. The rest is about the command line.
fn invalid(mistake: clap::Error) -> Error {
    let report = mistake.to_string();
    let paragraph = report.split("\n\n").next().unwrap_or_default();
    error!(Invalid, "{}", paragraph.trim_start_matches("error: ").trim_end())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn flags(line: &str) -> Vec<String> {
        line.split_whitespace().map(str::to_owned).collect()
    }

    #[test]
    fn a_mistake_is_named_without_the_usage() {
        assert!(create_topic(flags("--retain=30d --lock=aggregate --fields=a,b")).is_ok());
        let typo = create_topic(flags("--retian=30d")).unwrap_err();
        assert_eq!(typo.to_string(), "unexpected argument '--retian' found");
        assert!(invite(flags("--uses=0")).unwrap_err().to_string().starts_with("invalid value '0'"));
    }

    #[test]
    fn options_depend_on_each_other_as_on_the_command_line() {
        assert!(new_broker(flags("--relay --lease=10s")).is_ok());
        assert!(new_broker(flags("--lease=10s")).unwrap_err().to_string().contains("--relay"));
        assert!(set_topic(Vec::new()).unwrap_err().to_string().contains("--retain"));
    }
}
