//! Attributes by name, and where each lies among the bits.

use std::{collections::HashSet, fmt};

use super::{Field, Mistake, folded, lexer, quoted, same_word};

/// A list of attributes that take up to 64 bits together. The first has the lowest bits.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Schema {
    attributes: Vec<Attribute>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Attribute {
    pub(super) name: String,
    pub(super) domain: Domain,
    pub(super) field: Field,
}

/// A value's code is its place in the domain, from 0.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Domain {
    Flag,
    Choices(Vec<String>),
    Range(i128, i128),
}

/// The value of one attribute.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Value {
    /// Whether a flag is set.
    Flag(bool),
    /// A value of an enumeration, spelt as in the schema.
    Choice(String),
    /// A number of a range. It fits an `i64` or a `u64`.
    Integer(i128),
}

const WORD_CHARS_MAX: usize = 64;
const FORMS: &str = "write a flag as `urgent`, an enumeration as `dept=a,b,c`, or a range as `level=0..7`";

impl Schema {
    /// The limit on all the definitions together.
    pub const BYTES_MAX: usize = 32 << 10;

    /// Takes definitions such as `urgent`, `dept=cardiology,oncology` and `level=0..7`.
    ///
    /// A flag takes one bit, and the others as many as it takes to count their values.
    pub fn parse(definitions: impl IntoIterator<Item: AsRef<str>>) -> Result<Self, Mistake> {
        let (mut attributes, mut lowest, mut bytes) = (Vec::<Attribute>::new(), 0, 0);
        for definition in definitions {
            let definition = definition.as_ref();
            bytes += definition.len();
            if bytes > Self::BYTES_MAX {
                let cause = format!("the attributes' definitions are longer than {} bytes", Self::BYTES_MAX);
                return Err(Mistake::new(cause, "number the values of a long enumeration, and use a range"));
            }
            let (name, values) = definition.split_once('=').map_or((definition, None), |(a, b)| (a, Some(b)));
            let name = checked_name(name.trim())?;
            if attributes.iter().any(|known| same_word(&known.name, &name)) {
                let hint = "give all its values at once; letter case does not tell names apart";
                return Err(Mistake::new(format!("the attribute `{name}` is defined twice"), hint));
            }
            let domain = values.map_or(Ok(Domain::Flag), |values| Domain::parse(&name, values))?;
            let field = Field { lowest, bits: domain.code_max().ilog2() + 1 };
            lowest += field.bits;
            if lowest > 64 {
                let cause = format!("with `{name}` the attributes take {lowest} bits, and 64 is the limit");
                return Err(Mistake::new(cause, "narrow a range; one with up to 2^b values takes b bits"));
            }
            attributes.push(Attribute { name, domain, field });
        }
        if attributes.is_empty() {
            return Err(Mistake::new("no attribute is defined", FORMS));
        }
        Ok(Self { attributes })
    }

    /// The number of bits that the attributes take.
    pub fn bits(&self) -> u32 {
        self.attributes.iter().map(|attribute| attribute.field.bits).sum()
    }

    /// The definitions, as [`Self::parse`] takes them.
    pub fn definitions(&self) -> impl Iterator<Item = String> {
        self.attributes.iter().map(|Attribute { name, domain, .. }| match domain {
            Domain::Flag => name.clone(),
            Domain::Choices(choices) => format!("{name}={}", choices.join(",")),
            Domain::Range(low, high) => format!("{name}={low}..{high}"),
        })
    }

    /// The bits for these names and values. A flag is `true` or `false`, and false if it is left out; no
    /// other attribute may be left out.
    pub fn encode<'a>(&self, values: impl IntoIterator<Item = (&'a str, &'a str)>) -> Result<u64, Mistake> {
        let (mut bits, mut given) = (0, 0u64);
        for (name, value) in values {
            let attribute @ Attribute { name, field, .. } = self.find(name.trim())?;
            if given >> field.lowest & 1 == 1 {
                return Err(Mistake::new(
                    format!("`{name}` is given twice"),
                    "give each attribute one value",
                ));
            }
            given |= 1 << field.lowest;
            bits |= attribute.code(value.trim())? << field.lowest;
        }
        let is_missing = |one: &&Attribute| one.domain != Domain::Flag && given >> one.field.lowest & 1 == 0;
        match self.attributes.iter().find(is_missing) {
            Some(missing) => Err(missing.needs_value()),
            None => Ok(bits),
        }
    }

    /// Each attribute's name and value, or `None` if [`Self::encode`] cannot give these bits.
    pub fn decode(&self, bits: u64) -> Option<Vec<(String, Value)>> {
        let value = |Attribute { name, domain, field }: &Attribute| {
            let code = Some(field.code(bits)).filter(|code| *code <= domain.code_max())?;
            let value = match domain {
                Domain::Flag => Value::Flag(code == 1),
                Domain::Choices(choices) => Value::Choice(choices[code as usize].clone()),
                Domain::Range(low, _) => Value::Integer(low + i128::from(code)),
            };
            Some((name.clone(), value))
        };
        (bits.unbounded_shr(self.bits()) == 0).then(|| self.attributes.iter().map(value).collect())?
    }

    pub(super) fn find(&self, name: &str) -> Result<&Attribute, Mistake> {
        self.attributes.iter().find(|attribute| same_word(&attribute.name, name)).ok_or_else(|| {
            let names: Vec<&str> = self.attributes.iter().map(|attribute| &*attribute.name).collect();
            let owner = self.attributes.iter().find(|attribute| {
                matches!(attribute.domain, Domain::Choices(_)) && attribute.code(name).is_ok()
            });
            let hint = match owner {
                Some(owner) => format!("it is a value: write `{}={name}`", owner.name),
                None => suggest(name, &names, "the attributes are"),
            };
            Mistake::new(format!("there is no attribute {}", quoted(name)), hint)
        })
    }
}

/// The definitions, with spaces between them.
impl fmt::Display for Schema {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.definitions().collect::<Vec<_>>().join(" "))
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Flag(flag) => flag.fmt(f),
            Self::Choice(choice) => choice.fmt(f),
            Self::Integer(number) => number.fmt(f),
        }
    }
}

impl Attribute {
    pub(super) fn code(&self, value: &str) -> Result<u64, Mistake> {
        let place = |words: &[&str]| words.iter().position(|word| same_word(word, value)).map(|i| i as u64);
        let code = match &self.domain {
            Domain::Flag => place(&["false", "true", "no", "yes", "0", "1"]).map(|place| place % 2),
            Domain::Choices(choices) => place(&choices.iter().map(|choice| &**choice).collect::<Vec<_>>()),
            Domain::Range(low, high) => {
                value.parse().ok().filter(|number| (low..=high).contains(&number)).map(|n| (n - low) as u64)
            }
        };
        let cause = || format!("{} is no value of `{}`", quoted(value), self.name);
        code.ok_or_else(|| Mistake::new(cause(), self.values_hint(value)))
    }

    pub(super) fn needs_value(&self) -> Mistake {
        let hint = format!("write `{}=VALUE`; {}", self.name, self.values_hint(""));
        Mistake::new(format!("`{}` needs a value", self.name), hint)
    }

    fn values_hint(&self, typed: &str) -> String {
        match &self.domain {
            Domain::Flag => "a flag is `true` or `false`".into(),
            Domain::Choices(choices) => {
                suggest(typed, &choices.iter().map(|choice| &**choice).collect::<Vec<_>>(), "its values are")
            }
            Domain::Range(low, high) => format!("it is a whole number from {low} to {high}"),
        }
    }
}

impl Domain {
    fn parse(name: &str, values: &str) -> Result<Self, Mistake> {
        let domain = match values.split_once("..") {
            Some((low, high)) => {
                let limits = i128::from(i64::MIN)..=u64::MAX.into();
                let bound = |text: &str| text.trim().parse().ok().filter(|bound| limits.contains(bound));
                match (bound(low), bound(high)) {
                    (Some(low), Some(high)) if low <= high && high - low <= u64::MAX.into() => {
                        Self::Range(low, high)
                    }
                    _ => {
                        let hint = "give two whole numbers of up to 64 bits, the lower first: `level=0..7`";
                        return Err(Mistake::new(format!("{} is no range", quoted(values)), hint));
                    }
                }
            }
            None => {
                let choices = values.split(',').map(str::trim).filter(|choice| !choice.is_empty());
                let choices: Vec<String> = choices.map(checked_word).collect::<Result<_, _>>()?;
                let mut seen = HashSet::new();
                if let Some(repeat) =
                    choices.iter().find(|choice| !seen.insert(String::from_iter(folded(choice))))
                {
                    let hint = "letter case does not tell values apart";
                    return Err(Mistake::new(format!("`{name}` has the value `{repeat}` twice"), hint));
                }
                Self::Choices(choices)
            }
        };
        if domain.code_max() == 0 {
            return Err(Mistake::new(format!("`{name}` needs two values or more"), FORMS));
        }
        Ok(domain)
    }

    pub(super) fn code_max(&self) -> u64 {
        match self {
            Self::Flag => 1,
            Self::Choices(choices) => choices.len().saturating_sub(1) as u64,
            Self::Range(low, high) => (high - low) as u64,
        }
    }
}

fn checked_name(name: &str) -> Result<String, Mistake> {
    if lexer::KEYWORDS.iter().any(|keyword| same_word(keyword, name)) || name.parse::<i128>().is_ok() {
        let cause = format!("{} has a meaning in policies, and cannot name an attribute", quoted(name));
        return Err(Mistake::new(cause, "choose another name"));
    }
    checked_word(name)
}

fn checked_word(word: &str) -> Result<String, Mistake> {
    if (1..=WORD_CHARS_MAX).contains(&word.chars().count()) && lexer::word_bytes(word) == word.len() {
        return Ok(word.into());
    }
    let cause = format!("{} is not 1 to {WORD_CHARS_MAX} letters, digits, `_`, `-` or `.`", quoted(word));
    Err(Mistake::new(cause, FORMS))
}

/// The word that was probably meant, or else the first few.
fn suggest(typed: &str, words: &[&str], introduction: &str) -> String {
    const SHOWN_MAX: usize = 12;
    let typed: String = typed.to_lowercase().chars().take(2 * WORD_CHARS_MAX).collect();
    let distances = words.iter().map(|word| (strsim::osa_distance(&typed, &word.to_lowercase()), word));
    match distances.min().filter(|(distance, _)| 3 * distance <= typed.chars().count()) {
        Some((_, word)) => format!("did you mean `{word}`?"),
        None if words.len() > SHOWN_MAX => format!("{introduction} {}, …", words[..SHOWN_MAX].join(", ")),
        None => format!("{introduction} {}", words.join(", ")),
    }
}
