//! The options that define an aggregate topic.

use std::time::Duration;

use clap::Args;
use veilbus_envelope::{
    Name, Result,
    aggregate::{Definition, Field, Layout},
    error,
};

use crate::{table::integer, values};

/// Wide ranges cost a topic with sums nothing. With products they make each reading larger.
const SUMMED_MAX: i64 = 1_000_000_000_000_000;
const MULTIPLIED_MAX: i64 = 1_000_000;

#[derive(Args, Default, PartialEq)]
#[command(next_help_heading = "With `--lock aggregate`")]
pub struct Options {
    /// The whole numbers in each reading, such as packets,drops
    #[arg(long, value_name = "A,B", value_delimiter = ',', value_parser = |text: &str| text.trim().parse::<Name>())]
    fields: Vec<Name>,
    /// How long each window lasts [default: 1m]
    #[arg(long, value_name = "TIME", value_parser = values::duration)]
    window: Option<Duration>,
    /// Withhold a window that has readings of fewer members [default: 3]
    #[arg(long, value_name = "N")]
    min_publishers: Option<u64>,
    /// The values allowed in one field, or in all; may repeat [default: ±10^15, or ±10^6 in a field that is
    /// multiplied]
    #[arg(long, value_name = "[FIELD=]LOW..HIGH", value_delimiter = ',', allow_hyphen_values = true)]
    range: Vec<String>,
    /// The most readings in one window [default: 100000]
    #[arg(long, value_name = "N")]
    max_readings: Option<u64>,
    /// Also give each field's sum of squares and variance
    #[arg(long)]
    variance: bool,
    /// Also give the sum of one field times another; may repeat
    #[arg(long, value_name = "A*B", value_delimiter = ',')]
    product: Vec<String>,
    /// Also count a field's readings in buckets that start at these values, and one below; may repeat
    #[arg(long, value_name = "FIELD=EDGE,EDGE")]
    histogram: Vec<String>,
}

impl Options {
    pub fn is_given(&self) -> bool {
        *self != Self::default()
    }

    pub fn layout(&self) -> Result<Layout> {
        if self.fields.is_empty() {
            return Err(error!(Invalid, "an aggregate topic needs fields")
                .with_hint("add some, such as `--fields packets,drops`"));
        }
        let window = self.window.unwrap_or(Duration::from_secs(60));
        if window.subsec_nanos() > 0 {
            return Err(error!(Invalid, "a window lasts a whole number of seconds"));
        }
        let field = |name: &Name| Field { name: name.clone(), low: 0, high: 0, edges: Vec::new() };
        let mut definition = Definition {
            fields: self.fields.iter().map(field).collect(),
            variance: self.variance,
            products: Vec::new(),
            window_s: window.as_secs(),
            min_publishers: self.min_publishers.unwrap_or(3),
            readings_max: self.max_readings.unwrap_or(100_000),
        };
        let each = |option: &str, texts: &[String], take: &mut dyn FnMut(&str) -> Result<()>| {
            texts
                .iter()
                .try_for_each(|text| take(text).map_err(|cause| cause.during(format!("--{option} {text}"))))
        };
        each("product", &self.product, &mut |text| add_product(&mut definition, text))?;
        each("histogram", &self.histogram, &mut |text| add_histogram(&mut definition, text))?;
        let mut ranges = Vec::new();
        each("range", &self.range, &mut |text| add_range(&definition, &mut ranges, text))?;
        for (place, field) in definition.fields.iter_mut().enumerate() {
            let is_factor =
                self.variance || definition.products.iter().any(|&(a, b)| place == a || place == b);
            let most = if is_factor { MULTIPLIED_MAX } else { SUMMED_MAX };
            let given = |wanted| ranges.iter().find(|(of, _)| *of == wanted).map(|(_, range)| *range);
            (field.low, field.high) = given(Some(place)).or(given(None)).unwrap_or((-most, most));
        }
        definition.try_into()
    }
}

fn add_product(definition: &mut Definition, text: &str) -> Result<()> {
    let (a, b) = text.split_once('*').ok_or_else(|| error!(Invalid, "write it as in 'volts*amps'"))?;
    let (a, b) = (definition.place(a)?, definition.place(b)?);
    if !definition.products.contains(&(a, b)) && !definition.products.contains(&(b, a)) {
        definition.products.push((a, b));
    }
    Ok(())
}

fn add_histogram(definition: &mut Definition, text: &str) -> Result<()> {
    let (name, edges) =
        text.split_once('=').ok_or_else(|| error!(Invalid, "write it as in latency=10,50,100"))?;
    let place = definition.place(name)?;
    let edges = edges.split(',').map(integer).collect::<Result<_>>()?;
    match std::mem::replace(&mut definition.fields[place].edges, edges)[..] {
        [] => Ok(()),
        _ => Err(error!(Invalid, "the field has a histogram already")),
    }
}

/// `ranges` has each with its field's place, or `None` for all fields.
fn add_range(
    definition: &Definition,
    ranges: &mut Vec<(Option<usize>, (i64, i64))>,
    text: &str,
) -> Result<()> {
    let text = text.replace("..=", "..");
    let (name, range) = text.split_once('=').map_or((None, &*text), |(name, range)| (Some(name), range));
    let place = name.map(|name| definition.place(name)).transpose()?;
    let (low, high) = range
        .split_once("..")
        .ok_or_else(|| error!(Invalid, "write it as in 0..1000 or celsius=-40..125"))?;
    if ranges.iter().any(|(known, _)| *known == place) {
        return Err(error!(Invalid, "that range is given twice"));
    }
    ranges.push((place, (integer(low)?, integer(high)?)));
    Ok(())
}
