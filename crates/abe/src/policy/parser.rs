//! From a policy's text to its condition. What a text means is part of every stored grant, and never changes.

use std::ops::RangeInclusive;

use super::{
    Condition, Mistake, Policy, Schema, Test,
    lexer::{self, KEYWORDS, Kind, Token},
    quoted,
    schema::{Attribute, Domain},
};

const DEPTH_MAX: usize = 64;

struct Parser<'a> {
    schema: &'a Schema,
    /// What is left. The last is the end, and stays.
    tokens: &'a [Token<'a>],
    depth: usize,
}

pub(super) fn parse(schema: &Schema, text: &str) -> Result<Condition, Mistake> {
    if text.len() > Policy::BYTES_MAX {
        let cause = format!("it passes the limit of {} bytes", Policy::BYTES_MAX);
        let column = text[..text.floor_char_boundary(Policy::BYTES_MAX)].chars().count() + 1;
        return Err(Mistake::new(cause, "use ranges and `in (…)` in place of many tests").at(column));
    }
    let mut parser = Parser { schema, tokens: &lexer::tokens(text)?, depth: 0 };
    let condition = parser.disjunction()?;
    match parser.next() {
        Token { kind: Kind::End, .. } => Ok(condition),
        token if token.is(")") => Err(Mistake::new("`)` closes nothing", "remove it").at(token.column)),
        token if token.is(",") => {
            Err(token.unexpected("`and` or `or`", "for several values, use `in (a, b)`"))
        }
        token => Err(token.unexpected("`and` or `or`", "join conditions with one of those")),
    }
}

impl<'a> Parser<'a> {
    fn disjunction(&mut self) -> Result<Condition, Mistake> {
        let conjunction = |parser: &mut Self| {
            let parts = parser.separated("and", Self::operand)?;
            Ok(at_least(parts.len(), parts))
        };
        Ok(at_least(1, self.separated("or", conjunction)?))
    }

    fn operand(&mut self) -> Result<Condition, Mistake> {
        let token = self.next();
        if self.depth == DEPTH_MAX {
            let cause = format!("it is nested more than {DEPTH_MAX} deep");
            return Err(Mistake::new(cause, "leave out needless parentheses").at(token.column));
        }
        self.depth += 1;
        let condition = match token {
            _ if token.is("not") => Condition::Not(Box::new(self.operand()?)),
            _ if token.is("true") || token.is("false") => Condition::Constant(token.is("true")),
            _ if token.is("(") => {
                let inner = self.disjunction()?;
                self.close(token, "`and`, `or` or `)`")?;
                inner
            }
            Token { kind: Kind::Word, .. } if self.skip("of") => self.threshold(token)?,
            Token { kind: Kind::Word, .. } if !KEYWORDS.iter().any(|word| token.is(word)) => {
                self.test(token)?
            }
            _ => {
                let hint = "a condition is like `urgent`, `dept=cardiology` or `level<=2`; `true` allows all";
                return Err(token.unexpected("a condition", hint));
            }
        };
        self.depth -= 1;
        Ok(condition)
    }

    fn threshold(&mut self, count: Token) -> Result<Condition, Mistake> {
        let parts = self.list(Self::disjunction)?;
        match count.text.parse() {
            Ok(count) if (1..=parts.len()).contains(&count) => Ok(at_least(count, parts)),
            _ => Err(count.unexpected(
                &format!("a number from 1 to {}", parts.len()),
                "`2 of (a, b, c)` needs at least two of the three conditions",
            )),
        }
    }

    fn test(&mut self, name: Token) -> Result<Condition, Mistake> {
        let attribute = self.schema.find(name.text).map_err(|mistake| mistake.at(name.column))?;
        let operator = self.tokens[0];
        let negated =
            self.skip("!=") || (self.tokens.get(1).is_some_and(|next| next.is("in")) && self.skip("not"));
        let codes = if operator.is("!=") || self.skip("=") || self.skip("==") {
            vec![self.values(attribute)?]
        } else if self.skip("in") {
            self.list(|parser| parser.values(attribute))?
        } else if ["<", "<=", ">", ">="].iter().any(|symbol| self.skip(symbol)) {
            self.comparison(attribute, operator)?
        } else if attribute.domain == Domain::Flag {
            vec![1..=1]
        } else {
            return Err(attribute.needs_value().at(name.column));
        };
        let test = Condition::Test(Test {
            field: attribute.field,
            codes: merge(attribute, codes),
            column: name.column,
        });
        Ok(if negated { Condition::Not(Box::new(test)) } else { test })
    }

    /// One value, or for a range `LOW..HIGH`.
    fn values(&mut self, attribute: &Attribute) -> Result<RangeInclusive<u64>, Mistake> {
        let code = |token: Token| attribute.code(token.text).map_err(|mistake| mistake.at(token.column));
        let (first, dots) = (self.value()?, self.tokens[0]);
        let low = code(first)?;
        if !self.skip("..") {
            return Ok(low..=low);
        }
        range_start(attribute, dots)?;
        let backwards = || Mistake::new("the range is backwards", "put the lower end first").at(first.column);
        Some(low..=code(self.value()?)?).filter(|codes| !codes.is_empty()).ok_or_else(backwards)
    }

    /// The number may lie outside the attribute's range.
    fn comparison(
        &mut self,
        attribute: &Attribute,
        operator: Token,
    ) -> Result<Vec<RangeInclusive<u64>>, Mistake> {
        let (start, token, max) =
            (range_start(attribute, operator)?, self.value()?, attribute.domain.code_max());
        let not_a_number = |_| token.unexpected("a whole number", "compare with a number such as 3 or -10");
        let code = token.text.parse::<i128>().map_err(not_a_number)?.saturating_sub(start);
        let (low, high) = match operator.text {
            "<" => (0, code.saturating_sub(1)),
            "<=" => (0, code),
            ">" => (code.saturating_add(1), max.into()),
            _ => (code, max.into()),
        };
        let (low, high) = (low.max(0), high.min(max.into()));
        Ok((low <= high).then_some(low as u64..=high as u64).into_iter().collect())
    }

    fn value(&mut self) -> Result<Token<'a>, Mistake> {
        match self.next() {
            token @ Token { kind: Kind::Word | Kind::Quoted, .. } => Ok(token),
            token if token.is("(") => Err(token.unexpected("a value", "for several values, use `in (a, b)`")),
            token => Err(token.unexpected("a value", "write it like `dept=cardiology` or `level<=2`")),
        }
    }

    fn list<T>(&mut self, item: impl FnMut(&mut Self) -> Result<T, Mistake>) -> Result<Vec<T>, Mistake> {
        let open = self.next();
        if !open.is("(") {
            return Err(open.unexpected("`(`", "a list is in parentheses, with commas between its items"));
        }
        let items = self.separated(",", item)?;
        self.close(open, "`,` or `)`").map(|()| items)
    }

    fn separated<T>(
        &mut self,
        separator: &str,
        mut item: impl FnMut(&mut Self) -> Result<T, Mistake>,
    ) -> Result<Vec<T>, Mistake> {
        let mut items = vec![item(self)?];
        while self.skip(separator) {
            items.push(item(self)?);
        }
        Ok(items)
    }

    fn close(&mut self, open: Token, expected: &str) -> Result<(), Mistake> {
        let token = self.next();
        let hint = || format!("the `(` at position {} is still open", open.column);
        if token.is(")") { Ok(()) } else { Err(token.unexpected(expected, &hint())) }
    }

    fn skip(&mut self, text: &str) -> bool {
        self.tokens[0].is(text) && self.next().is(text)
    }

    fn next(&mut self) -> Token<'a> {
        let token = self.tokens[0];
        self.tokens = &self.tokens[usize::from(token.kind != Kind::End)..];
        token
    }
}

fn at_least(count: usize, mut parts: Vec<Condition>) -> Condition {
    if parts.len() == 1 { parts.remove(0) } else { Condition::AtLeast(count, parts) }
}

fn range_start(Attribute { name, domain, .. }: &Attribute, operator: Token) -> Result<i128, Mistake> {
    if let Domain::Range(low, _) = domain {
        return Ok(*low);
    }
    let cause = format!("{} needs a range of numbers, and `{name}` is none", quoted(operator.text));
    Err(Mistake::new(cause, "use `=`, `!=` or `in (a, b)`").at(operator.column))
}

/// Codes that no value has go with the highest that one has. A test that every value meets, or none, then
/// looks at no bit.
fn merge(attribute: &Attribute, mut codes: Vec<RangeInclusive<u64>>) -> Vec<RangeInclusive<u64>> {
    codes.sort_by_key(|codes| *codes.start());
    let mut merged: Vec<RangeInclusive<u64>> = Vec::new();
    for (mut low, mut high) in codes.into_iter().map(RangeInclusive::into_inner) {
        if let Some(last) = merged.pop_if(|last| low <= last.end().saturating_add(1)) {
            (low, high) = (*last.start(), high.max(*last.end()));
        }
        merged.push(low..=if high == attribute.domain.code_max() { attribute.field.mask() } else { high });
    }
    merged
}
