//! Splitting a line of the users file into words.
//!
//! The rules are a shell's, with one exception: a `\` stays where a shell would have had nothing to escape. The
//! `shlex` crate drops it, and leaves unwiped copies of what it has read.

use std::{iter::Peekable, str::Chars};

use zeroize::Zeroizing;

const BLANKS: [char; 2] = [' ', '\t'];
/// The characters that mean something to a shell, and that a word here can hold without any escape.
const SHELL_SIGNS: &str = "\\$`!#&()*,;<>?[]^{|}~";

pub struct Word {
    pub text: Zeroizing<String>,
    /// Whether any part of the word was in quotes.
    pub is_quoted: bool,
    /// Whether a `\` was taken for an escape, though it could as well have been meant as itself.
    pub is_ambiguous: bool,
}

/// The words before any comment, or `None` if a quote is left open.
pub fn split(line: &str) -> Option<Vec<Word>> {
    let mut rest = line.chars().peekable();
    // No word outgrows this buffer, so it never moves and leaves a password behind.
    let mut buffer = Zeroizing::new(String::with_capacity(line.len()));
    let mut words = Vec::new();
    loop {
        while rest.next_if(|next| BLANKS.contains(next)).is_some() {}
        if matches!(rest.peek(), None | Some('#')) {
            return Some(words);
        }
        buffer.clear();
        words.push(read_word(&mut rest, &mut buffer)?);
    }
}

fn read_word(rest: &mut Peekable<Chars>, text: &mut String) -> Option<Word> {
    let mut is_quoted = false;
    let mut is_ambiguous = false;
    while let Some(next) = rest.next_if(|next| !BLANKS.contains(next)) {
        match next {
            '\'' | '"' => {
                is_quoted = true;
                read_quoted(rest, next, text)?;
            }
            '\\' => match rest.next_if(|&it| SHELL_SIGNS.contains(it)) {
                Some(sign) => {
                    is_ambiguous = true;
                    text.push(sign);
                }
                None => text.push(rest.next_if(|it| matches!(it, ' ' | '\t' | '\'' | '"')).unwrap_or('\\')),
            },
            _ => text.push(next),
        }
    }
    Some(Word { text: Zeroizing::new(text.clone()), is_quoted, is_ambiguous })
}

fn read_quoted(rest: &mut Peekable<Chars>, quote: char, text: &mut String) -> Option<()> {
    loop {
        match rest.next()? {
            next if next == quote => return Some(()),
            '\\' if quote == '"' => {
                let escaped = rest.next_if(|it| matches!(it, '$' | '`' | '"' | '\\'));
                text.push(escaped.unwrap_or('\\'));
            }
            next => text.push(next),
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};

    use super::*;

    fn texts(line: &str) -> Option<Vec<String>> {
        Some(split(line)?.iter().map(|word| word.text.to_string()).collect())
    }

    fn random_text(rng: &mut StdRng) -> String {
        let alphabet = ['a', '7', 'é', '/', ' ', '\t', '\'', '"', '\\', '$', '#', '!'];
        (0..rng.random_range(0..12)).map(|_| *alphabet.choose(rng).unwrap()).collect()
    }

    #[test]
    fn a_backslash_stays_unless_it_escapes_something() {
        let found = texts(r#"pa\ss two\ words 'it'\''s' "a\\b\c" a/\# end\"#).unwrap();
        assert_eq!(found, [r"pa\ss", "two words", "it's", r"a\b\c", "a/#", r"end\"]);
    }

    #[test]
    fn whatever_is_quoted_for_a_shell_is_read_back() {
        let rng = &mut StdRng::seed_from_u64(1);
        for _ in 0..20_000 {
            let words = vec![random_text(rng), random_text(rng)];
            let line = shlex::try_join(words.iter().map(String::as_str)).unwrap();
            assert_eq!(texts(&line), Some(words), "{line}");
            assert!(split(&line).unwrap().iter().all(|word| !word.is_ambiguous), "{line}");
        }
    }

    #[test]
    fn only_backslashes_set_the_words_apart_from_a_shells() {
        let rng = &mut StdRng::seed_from_u64(2);
        let strip = |words: Vec<String>| Vec::from_iter(words.iter().map(|word| word.replace('\\', "")));
        for _ in 0..50_000 {
            let line = random_text(rng) + "a";
            assert_eq!(texts(&line).map(strip), shlex::split(&line).map(strip), "{line}");
        }
    }
}
