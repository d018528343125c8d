//! The syntax of the users file and of the passwords file.
//!
//! No error quotes either file, in which any word could be part of a password.

use std::collections::HashSet;

use veilbus_envelope::{Result, error};
use veilbus_home::files::decode_text;
use zeroize::Zeroizing;

use crate::{
    password::Password,
    password_hash::PasswordHash,
    rights::Rights,
    subjects::is_filter,
    words::{self, Word},
};

/// One user's line.
#[derive(PartialEq)]
pub struct Line {
    pub number: usize,
    pub name: String,
    /// `None` stands for `-`, which leaves the proof to the passwords file or to a certificate.
    pub password: Option<Password>,
    pub rights: Rights,
}

/// What is wrong with a line, as the words that follow "line 3".
type Mistake = String;

const BAD_HASH: &str = "has a password hash that is malformed or too costly";

/// Reads lines of `NAME PASSWORD LIMITS` or `NAME:HASH LIMITS`.
pub fn parse_users(bytes: &[u8]) -> Result<Vec<Line>> {
    parse_lines(bytes, user_line)
}

/// Reads lines of `NAME:HASH`, as `mosquitto_passwd` writes them. They set no limits.
pub fn parse_passwords(bytes: &[u8]) -> Result<Vec<Line>> {
    parse_lines(bytes, password_line)
}

fn parse_lines(bytes: &[u8], parse: fn(usize, &str) -> Result<Line, Mistake>) -> Result<Vec<Line>> {
    let text = Zeroizing::new(decode_text(bytes));
    if text.contains(char::REPLACEMENT_CHARACTER) {
        return Err(error!(Invalid, "it is not UTF-8 text"));
    }
    let mut names = HashSet::new();
    let mut lines = Vec::new();
    for (number, text) in (1..).zip(text.lines().map(str::trim)) {
        if text.is_empty() || text.starts_with('#') {
            continue;
        }
        let line = parse(number, text).map_err(|mistake| error!(Invalid, "line {number} {mistake}"))?;
        if line.name.is_empty() {
            return Err(error!(Invalid, "line {number} has no name"));
        }
        if !names.insert(line.name.clone()) {
            return Err(error!(Invalid, "line {number} repeats the name of an earlier line"));
        }
        lines.push(line);
    }
    Ok(lines)
}

fn password_line(number: usize, text: &str) -> Result<Line, Mistake> {
    match split_hashed(text)? {
        Some((name, password, "")) => {
            Ok(Line { number, name: name.into(), password: Some(password), rights: Rights::default() })
        }
        Some(_) => Err("goes on after its hash".into()),
        None => Err("is not a name, a colon and a password hash".into()),
    }
}

fn user_line(number: usize, text: &str) -> Result<Line, Mistake> {
    let split = |text| words::split(text).ok_or("has an open quote");
    if let Some((name, password, rest)) = split_hashed(text)? {
        let rights = rights(&split(rest)?, 2)?;
        return Ok(Line { number, name: name.into(), password: Some(password), rights });
    }
    let words = split(text)?;
    let [name, secret, limits @ ..] = &words[..] else { return Err("has no password".into()) };
    Ok(Line { number, name: name.text.to_string(), password: password(secret)?, rights: rights(limits, 3)? })
}

/// Splits a line that begins `NAME:HASH` into these two and the rest. Such a name is never quoted, and may hold
/// blanks. Other lines may have colons too, as in a name that is a MAC address, and give `None`.
fn split_hashed(text: &str) -> Result<Option<(&str, Password, &str)>, Mistake> {
    let Some((name, rest)) = text.split_once(':') else { return Ok(None) };
    if !PasswordHash::is_meant(rest) || holds_limit(name) {
        return Ok(None);
    }
    let (hash, rest) = rest.split_once([' ', '\t']).unwrap_or((rest, ""));
    match PasswordHash::parse(hash) {
        Some(hash) => Ok(Some((name.trim_end(), Password::hashed(hash), rest))),
        None if name.contains([' ', '\t', '\'', '"']) => Ok(None),
        None => Err(BAD_HASH.into()),
    }
}

fn password(word: &Word) -> Result<Option<Password>, Mistake> {
    let text = word.text.as_str();
    if text.is_empty() || limit(text).is_some() {
        return Err("needs a name and a password before its limits".into());
    }
    // A password that ends in `\` escapes the blank after it, and so takes in the first limit.
    if word.is_ambiguous || !word.is_quoted && holds_limit(text) {
        let mistake = "has a `\\` that could be an escape or a part of the password; \
                       put the password itself in single quotes";
        return Err(mistake.into());
    }
    match PasswordHash::parse(text) {
        Some(hash) => Ok(Some(Password::hashed(hash))),
        None if word.is_quoted => Ok(Some(Password::plain(text))),
        None if PasswordHash::is_meant(text) => {
            Err(format!("{BAD_HASH}; if it is no hash, put it in quotes"))
        }
        None if text == "-" => Ok(None),
        None => Ok(Some(Password::plain(text))),
    }
}

/// `first_place` is the number of the first limit among the words of its line.
fn rights(limits: &[Word], first_place: usize) -> Result<Rights, Mistake> {
    if limits.is_empty() {
        return Err("allows nothing: it has no `publish=` or `subscribe=`".into());
    }
    let mut publish = Vec::new();
    let mut subscribe = Vec::new();
    for (place, word) in (first_place..).zip(limits) {
        match limit(&word.text) {
            Some((_, filter)) if !is_filter(filter) => {
                return Err(format!("has no valid MQTT filter in word {place}"));
            }
            Some(("publish", filter)) => publish.push(filter.into()),
            Some((_, filter)) => subscribe.push(filter.into()),
            None => return Err(format!("has no `publish=` or `subscribe=` in word {place}")),
        }
    }
    Ok(Rights::within(publish, subscribe))
}

fn limit(word: &str) -> Option<(&str, &str)> {
    word.split_once('=').filter(|(right, _)| matches!(*right, "publish" | "subscribe"))
}

fn holds_limit(text: &str) -> bool {
    text.split([' ', '\t']).any(|part| limit(part).is_some())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::password_hash::tests::HASHES;

    fn only_line(text: impl AsRef<[u8]>) -> Line {
        let mut lines = parse_users(text.as_ref()).unwrap();
        assert_eq!(lines.len(), 1);
        lines.remove(0)
    }

    #[test]
    fn a_file_from_any_editor_is_read() {
        let text = "\u{feff}# Bob's devices\r\n\r\n lamp\t'two words' publish=a/# subscribe=# # hall\r\n";
        let utf_16: Vec<_> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for Line { password, rights, .. } in [only_line(text), only_line(utf_16)] {
            assert!(password == Some(Password::plain("two words")));
            assert!(rights.may_publish("a/b") && !rights.may_publish("b") && rights.may_receive("b"));
        }
    }

    #[test]
    fn a_plain_password_is_what_was_written() {
        for (word, expected) in [
            (r"pa\ss", r"pa\ss"),
            (r"'pa\$s\'", r"pa\$s\"),
            (r"two\ words", "two words"),
            ("'-'", "-"),
            ("'$7$up'", "$7$up"),
            ("a:$7$up", "a:$7$up"),
        ] {
            let line = only_line(format!("lamp {word} publish=#"));
            assert!(line.password == Some(Password::plain(expected)), "{word}");
        }
        assert!(only_line("lamp - publish=#").password.is_none());
    }

    #[test]
    fn a_hash_is_a_word_or_follows_a_colon() {
        let hash = HASHES[1];
        for (start, name) in [
            (format!("lamp {hash}"), "lamp"),
            (format!("lamp '{hash}'"), "lamp"),
            (format!("lamp:{hash}"), "lamp"),
            (format!("Bob's lamp:{hash}"), "Bob's lamp"),
            (format!("0a:1b:2c {hash}"), "0a:1b:2c"),
        ] {
            let line = only_line(format!("{start} publish=a # was:{}", HASHES[0]));
            assert_eq!(line.name, name);
            assert!(line.password.unwrap().matches_hash(b"sesame").unwrap());
        }
    }

    #[test]
    fn mistakes_are_located_and_never_quoted() {
        for (text, expected) in [
            ("\nlamp", "line 2 has no password"),
            ("'' secret publish=#", "has no name"),
            ("lamp publish=# subscribe=#", "needs a name and a password"),
            ("lamp secret", "allows nothing"),
            ("lamp my secret publish=#", "in word 3"),
            ("lamp secret publish=a/#/b", "no valid MQTT filter"),
            ("lamp 'secret publish=#", "open quote"),
            (r"lamp secret\$ publish=#", "could be an escape"),
            (r"lamp secret\ publish=# subscribe=#", "could be an escape"),
            ("lamp $7$secret publish=#", "malformed"),
            ("lamp:$7$secret publish=#", "malformed"),
            ("a secret publish=#\na secret publish=#", "line 2 repeats"),
        ] {
            let said = parse_users(text.as_bytes()).err().unwrap().to_string();
            assert!(said.contains(expected) && !said.contains("secret"), "{said}");
        }
    }

    #[test]
    fn a_passwords_file_takes_no_plain_password_and_no_limit() {
        assert!(parse_passwords(format!("lamp:{}\n", HASHES[0]).as_bytes()).is_ok());
        assert!(parse_passwords(format!("lamp:{} publish=a", HASHES[0]).as_bytes()).is_err());
        assert!(parse_passwords(b"lamp:secret").is_err());
    }
}
