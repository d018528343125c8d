//! A policy's words and symbols.

use super::{Mistake, quoted, same_word};

pub(super) const KEYWORDS: [&str; 7] = ["and", "or", "not", "in", "of", "true", "false"];
/// The longer come first.
const SYMBOLS: [&str; 11] = ["==", "!=", "<=", ">=", "..", "=", "<", ">", "(", ")", ","];
/// What other languages, and word processors, write for them.
const FOREIGN: [(&str, &str); 11] = [
    ("&", "and"),
    ("|", "or"),
    ("!", "not"),
    ("<>", "!="),
    ("=<", "<="),
    ("=>", ">="),
    ("≠", "!="),
    ("≤", "<="),
    ("≥", ">="),
    ("[", "("),
    ("{", "("),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Word,
    Quoted,
    Symbol,
    End,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Token<'a> {
    pub(super) kind: Kind,
    pub(super) text: &'a str,
    pub(super) column: usize,
}

impl Token<'_> {
    /// Whether it is this keyword or symbol.
    pub(super) fn is(&self, text: &str) -> bool {
        self.kind != Kind::Quoted && same_word(self.text, text)
    }

    pub(super) fn unexpected(&self, expected: &str, hint: &str) -> Mistake {
        let found =
            if self.kind == Kind::End { "it ends".into() } else { format!("{} stands", quoted(self.text)) };
        Mistake::new(format!("{found} where {expected} should be"), hint).at(self.column)
    }
}

/// Ends with a token of [`Kind::End`].
pub(super) fn tokens(mut text: &str) -> Result<Vec<Token<'_>>, Mistake> {
    let (mut tokens, mut column) = (Vec::new(), 1);
    while let Some(first) = text.chars().next() {
        let mut bytes = first.len_utf8();
        if !first.is_whitespace() {
            let kind;
            (kind, bytes) = token(text, first).map_err(|mistake| mistake.at(column))?;
            let text = if kind == Kind::Quoted { &text[1..bytes - 1] } else { &text[..bytes] };
            tokens.push(Token { kind, text, column });
        }
        column += text[..bytes].chars().count();
        text = &text[bytes..];
    }
    tokens.push(Token { kind: Kind::End, text, column });
    Ok(tokens)
}

/// The kind and length of the token at the start.
fn token(text: &str, first: char) -> Result<(Kind, usize), Mistake> {
    let symbol = SYMBOLS.iter().find(|symbol| text.starts_with(**symbol)).map_or(0, |symbol| symbol.len());
    let is_meant = |(foreign, _): &&(&str, &str)| text.starts_with(foreign) && foreign.len() > symbol;
    if let Some((foreign, ours)) = FOREIGN.iter().find(is_meant) {
        return Err(Mistake::new(format!("`{foreign}` has no meaning"), format!("write `{ours}`")));
    }
    match (first, word_bytes(text)) {
        _ if symbol > 0 => Ok((Kind::Symbol, symbol)),
        (_, bytes @ 1..) => Ok((Kind::Word, bytes)),
        ('"' | '\'', _) => (text[1..].find(first).map(|inner| (Kind::Quoted, inner + 2)))
            .ok_or_else(|| Mistake::new("a quotation is not closed", "a value needs no quotes")),
        _ => Err(Mistake::new(
            format!("{} has no meaning", quoted(&text[..first.len_utf8()])),
            "names and values have letters, digits, `_`, `-` and `.`",
        )),
    }
}

/// The length of the name or value at the start.
pub(super) fn word_bytes(text: &str) -> usize {
    let ends = |(at, c): &(usize, char)| {
        !(c.is_alphanumeric() || "_-.".contains(*c)) || text[*at..].starts_with("..")
    };
    text.char_indices().find(ends).map_or(text.len(), |(at, _)| at)
}
