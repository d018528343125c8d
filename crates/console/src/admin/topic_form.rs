//! A topic's lock and settings, as their forms send them. Numbers, times and sizes are as they were typed, and an
//! empty one means the default.

use std::{fmt::Display, str::FromStr, time::Duration};

use serde::Deserialize;
use veilbus_authority::{
    Aggregate, Compression, Lock, Retention, Security, TopicChanges, TopicOptions,
    typed::{self, Limit},
};
use veilbus_envelope::{Result, error};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TopicForm {
    lock: LockForm,
    security: u32,
    settings: SettingsForm,
}

#[derive(Deserialize)]
#[serde(tag = "name", rename_all = "lowercase", deny_unknown_fields)]
enum LockForm {
    Delegated { per_publisher_keys: bool },
    Compact,
    Attribute { attributes: Vec<String> },
    Aggregate(AggregateForm),
}

#[derive(Deserialize)]
struct AggregateForm {
    fields: Vec<FieldForm>,
    window: String,
    min_publishers: String,
    max_readings: String,
    variance: bool,
    /// Each is `volts*amps`.
    products: Vec<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct FieldForm {
    name: String,
    low: String,
    high: String,
    edges: Vec<String>,
}

/// A setting that is `None` is left as it is.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SettingsForm {
    retention: Option<RetentionForm>,
    expiry: Option<String>,
    compress: Option<bool>,
    hops: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RetentionForm {
    time: String,
    size: String,
}

impl TopicForm {
    pub fn options(&self) -> Result<TopicOptions> {
        let security = Security::from_bits(self.security);
        let security = security.ok_or_else(|| error!(Invalid, "the security is 128, 192 or 256 bits"))?;
        let mut options = TopicOptions::new().security(security);
        options = match &self.lock {
            LockForm::Delegated { per_publisher_keys } => options.per_publisher_keys(*per_publisher_keys),
            LockForm::Compact => options.lock(Lock::Compact),
            LockForm::Attribute { attributes } => options.lock(Lock::Attribute(attributes.clone())),
            LockForm::Aggregate(form) => options.lock(Lock::Aggregate(form.aggregate()?)),
        };
        let SettingsForm { retention, expiry, compress, hops } = &self.settings;
        if let Some(retention) = retention {
            options = options.retention(retention.retention()?);
        }
        if let Some(expiry) = expiry {
            options = options.expiry(time_limit("the expiry", expiry)?);
        }
        if let Some(hops) = hops {
            options = options.hops(parsed("the hops", hops, whole)?);
        }
        Ok(options.compress(compression(compress.unwrap_or_default())))
    }
}

impl SettingsForm {
    pub fn changes(&self) -> Result<TopicChanges> {
        let mut changes = TopicChanges::new();
        if let Some(retention) = &self.retention {
            changes = changes.retention(retention.retention()?);
        }
        if let Some(expiry) = &self.expiry {
            changes = changes.expiry(time_limit("the expiry", expiry)?);
        }
        if let Some(compress) = self.compress {
            changes = changes.compress(compression(compress));
        }
        if let Some(hops) = &self.hops {
            changes = changes.hops(parsed("the hops", hops, whole)?);
        }
        Ok(changes)
    }
}

impl RetentionForm {
    fn retention(&self) -> Result<Retention> {
        let bytes = match optional("the size to keep", &self.size, typed::retention)? {
            None | Some(Limit::Unlimited) => None,
            Some(Limit::Bytes(bytes)) => Some(bytes),
            Some(Limit::Seconds(_)) => {
                return Err(error!(Invalid, "the size to keep: write a size such as 500MB or 10GiB"));
            }
        };
        Ok(Retention { time: time_limit("the time to keep", &self.time)?, bytes })
    }
}

impl AggregateForm {
    fn aggregate(&self) -> Result<Aggregate> {
        let names: Vec<_> = self.fields.iter().map(|field| field.name.trim()).collect();
        let mut aggregate = Aggregate::new(&names)?.variance(self.variance);
        if let Some(window) = optional("the window", &self.window, typed::duration)? {
            aggregate = aggregate.window(window);
        }
        if let Some(publishers) = optional("the fewest publishers", &self.min_publishers, whole)? {
            aggregate = aggregate.min_publishers(publishers);
        }
        if let Some(readings) = optional("the most readings", &self.max_readings, whole)? {
            aggregate = aggregate.max_readings(readings);
        }
        for product in &self.products {
            let factors = product.split_once('*');
            let (a, b) =
                factors.ok_or_else(|| error!(Invalid, "write the product {product} as in volts*amps"))?;
            aggregate = aggregate.product(a.trim(), b.trim())?;
        }
        self.fields.iter().try_fold(aggregate, |aggregate, field| field.add_to(aggregate))
    }
}

impl FieldForm {
    fn add_to(&self, mut aggregate: Aggregate) -> Result<Aggregate> {
        let name = self.name.trim();
        let range = format!("the range of {name}");
        match (optional(&range, &self.low, whole)?, optional(&range, &self.high, whole)?) {
            (Some(low), Some(high)) => aggregate = aggregate.range(Some(name), low..=high)?,
            (None, None) => {}
            _ => return Err(error!(Invalid, "{range} needs both its ends, or neither")),
        }
        if self.edges.is_empty() {
            return Ok(aggregate);
        }
        let edges = self.edges.iter().map(|edge| parsed(&format!("the buckets of {name}"), edge, whole));
        aggregate.histogram(name, edges.collect::<Result<_>>()?)
    }
}

fn compression(compress: bool) -> Compression {
    if compress { Compression::Zstd } else { Compression::None }
}

/// A bare number is refused: taken for seconds where days were meant, it would remove every message.
fn time_limit(what: &str, text: &str) -> Result<Option<Duration>> {
    match optional(what, text, typed::retention)? {
        None | Some(Limit::Unlimited) => Ok(None),
        Some(Limit::Seconds(seconds)) => Ok(Some(Duration::from_secs(seconds))),
        Some(Limit::Bytes(_)) => Err(error!(Invalid, "{what}: write a time such as 12h or 30d")),
    }
}

pub fn whole<T: FromStr>(text: &str) -> Result<T, &'static str> {
    text.parse().map_err(|_| "write a whole number in its range, with no commas or points")
}

fn optional<T, E: Display>(what: &str, text: &str, parse: fn(&str) -> Result<T, E>) -> Result<Option<T>> {
    if text.trim().is_empty() { Ok(None) } else { parsed(what, text, parse).map(Some) }
}

/// Reads one field of a form. The error names it by `what`.
pub fn parsed<T, E: Display>(what: &str, text: &str, parse: fn(&str) -> Result<T, E>) -> Result<T> {
    parse(text.trim()).map_err(|cause| error!(Invalid, "{what} cannot be {text:?}: {cause}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn retention(time: &str, size: &str) -> Result<Retention> {
        RetentionForm { time: time.into(), size: size.into() }.retention()
    }

    #[test]
    fn a_retention_needs_its_unit_and_its_own_field() {
        let month = Retention { time: Some(Duration::from_secs(30 * 86_400)), bytes: Some(10 << 30) };
        assert_eq!(retention(" 30 Days", "10 gib"), Ok(month));
        assert_eq!(retention("", "Unlimited"), Ok(Retention::default()));
        for (time, size) in [("30", ""), ("", "10"), ("10GB", ""), ("", "10m")] {
            assert!(retention(time, size).is_err(), "{time:?} {size:?}");
        }
    }
}
