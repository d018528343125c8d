//! Named attributes, and the language of policies over them.
//!
//! ```
//! use veilbus_abe::policy::{Policy, Schema};
//!
//! let schema = Schema::parse(["dept=cardiology,oncology", "urgent", "level=0..7"])?;
//! let policy = Policy::parse(&schema, "dept=cardiology and (urgent or level<=2)")?;
//! assert!(policy.allows(schema.encode([("dept", "cardiology"), ("level", "2")])?));
//! assert!(!policy.allows(schema.encode([("dept", "cardiology"), ("level", "3")])?));
//! assert_eq!(policy.program()?.steps(), 5);
//! # Ok::<(), veilbus_abe::policy::Mistake>(())
//! ```

mod compile;
mod lexer;
mod parser;
mod schema;

use std::{fmt, ops::RangeInclusive};

pub use schema::{Schema, Value};

use crate::{Next, Program};

/// A condition on the attributes of one [`Schema`].
///
/// | Form | Meaning |
/// |---|---|
/// | `urgent` | The flag is set |
/// | `dept = cardiology`, `!=` | For any attribute |
/// | `level < 3`, `<=`, `>`, `>=` | For a range |
/// | `dept in (a, b)`, `level not in (0, 4..6)` | For any attribute; `..` for a range |
/// | `not`, `and`, `or`, parentheses | Binding in that order |
/// | `2 of (a, b, c)` | At least that many of the conditions |
/// | `true`, `false` | Always, and never |
///
/// Letter case does not matter, and a value may be in quotes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Policy {
    text: String,
    condition: Condition,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Condition {
    Constant(bool),
    Test(Test),
    Not(Box<Condition>),
    /// `and` needs them all, and `or` one.
    AtLeast(usize, Vec<Condition>),
}

/// Whether one attribute's code is in a set.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Test {
    field: Field,
    /// In order, and neither overlapping nor touching.
    codes: Vec<RangeInclusive<u64>>,
    column: usize,
}

/// The bits of the attributes that hold one code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Field {
    lowest: u32,
    bits: u32,
}

impl Field {
    fn mask(self) -> u64 {
        u64::MAX >> (64 - self.bits)
    }

    fn code(self, attributes: u64) -> u64 {
        attributes >> self.lowest & self.mask()
    }
}

impl Policy {
    /// The limit on a policy's text.
    pub const BYTES_MAX: usize = 16 << 10;

    /// Checks the grammar, the names and the values. [`Self::program`] checks the size.
    pub fn parse(schema: &Schema, text: &str) -> Result<Self, Mistake> {
        let condition = parser::parse(schema, text)?;
        Ok(Self { text: text.split_whitespace().collect::<Vec<_>>().join(" "), condition })
    }

    /// The policy that allows what any of these does. They must be over the same schema.
    pub fn any<'a>(policies: impl IntoIterator<Item = &'a Self>) -> Self {
        match &policies.into_iter().collect::<Vec<_>>()[..] {
            [] => Self { text: "false".into(), condition: Condition::Constant(false) },
            [only] => (*only).clone(),
            several => Self {
                text: several.iter().map(|policy| format!("({policy})")).collect::<Vec<_>>().join(" or "),
                condition: Condition::AtLeast(1, several.iter().map(|one| one.condition.clone()).collect()),
            },
        }
    }

    /// The plain evaluation, on what [`Schema::encode`] gave.
    pub fn allows(&self, attributes: u64) -> bool {
        self.condition.holds(attributes)
    }

    /// Whether this is the policy `true`, as written.
    pub fn is_true(&self) -> bool {
        self.condition == Condition::Constant(true)
    }

    /// Whether `other` allows all that this does. It is also `false` if that is too hard to find out.
    pub fn implies(&self, other: &Self) -> bool {
        let beyond = vec![self.condition.clone(), Condition::Not(Box::new(other.condition.clone()))];
        self.text == other.text
            || compile::program(&Condition::AtLeast(2, beyond)).is_ok_and(|beyond| beyond.start == Next::Deny)
    }

    /// Compiles it, or says where it becomes too long for the noise budget or too large.
    pub fn program(&self) -> Result<Program, Mistake> {
        compile::program(&self.condition)
    }
}

/// The text, on one line.
impl fmt::Display for Policy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl Condition {
    fn holds(&self, attributes: u64) -> bool {
        match self {
            Self::Constant(value) => *value,
            Self::Test(Test { field, codes, .. }) => {
                codes.iter().any(|codes| codes.contains(&field.code(attributes)))
            }
            Self::Not(inner) => !inner.holds(attributes),
            Self::AtLeast(count, parts) => {
                parts.iter().filter(|part| part.holds(attributes)).take(*count).count() == *count
            }
        }
    }
}

/// What is wrong with a schema, a policy or a set of attribute values.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mistake {
    cause: String,
    hint: String,
    column: Option<usize>,
}

impl Mistake {
    fn new(cause: impl Into<String>, hint: impl Into<String>) -> Self {
        Self { cause: cause.into(), hint: hint.into(), column: None }
    }

    fn at(self, column: usize) -> Self {
        Self { column: Some(column), ..self }
    }

    /// How to mend it.
    pub fn hint(&self) -> &str {
        &self.hint
    }

    /// Where in a policy it is, counting characters from 1.
    pub fn column(&self) -> Option<usize> {
        self.column
    }
}

impl fmt::Display for Mistake {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.column {
            Some(column) => write!(f, "at position {column} of the policy, {}", self.cause),
            None => f.write_str(&self.cause),
        }
    }
}

impl std::error::Error for Mistake {}

/// A user's word in a message: short, and with nothing that a terminal would act on.
fn quoted(word: &str) -> String {
    format!("`{}`", word.chars().take(64).collect::<String>().escape_debug())
}

fn same_word(a: &str, b: &str) -> bool {
    folded(a).eq(folded(b))
}

/// Letter by letter, since `str::to_lowercase` treats a final sigma differently.
fn folded(word: &str) -> impl Iterator<Item = char> {
    word.chars().flat_map(char::to_lowercase)
}
