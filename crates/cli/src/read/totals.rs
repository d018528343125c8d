//! A window of an aggregate topic, in words and in JSON.

use serde::{Serialize, Serializer};
use veilbus_client::{Bucket, FieldTotals, Totals, Window};

use crate::{listing::names, report::count, terminal};

/// What follows the window's times.
pub fn summary(window: &Window) -> String {
    let Some(totals) = &window.totals else {
        return format!("withheld: fewer than {}", count(window.min_publishers, "publisher"));
    };
    let bucket = |&Bucket { from, below, count, .. }: &Bucket| match (from, below) {
        (Some(from), Some(below)) => format!("{from}..{}: {count}", below - 1),
        (Some(from), None) => format!(">={from}: {count}"),
        (None, below) => format!("<{}: {count}", names(below)),
    };
    let field = |FieldTotals { name, sum, mean, variance, histogram, .. }: &FieldTotals| {
        let variance =
            variance.map(|variance| format!(", variance {}", rounded(variance))).unwrap_or_default();
        let buckets = (!histogram.is_empty()).then(|| format!(" ({})", names(histogram.iter().map(bucket))));
        format!("; {name}: sum {sum}, mean {}{variance}{}", rounded(*mean), buckets.unwrap_or_default())
    };
    let products = totals.products.iter().map(|it| format!("; {}: sum {}", it.factors.join("*"), it.sum));
    let figures: String = totals.fields.iter().map(field).chain(products).collect();
    format!("count {}, from {}{figures}", totals.count, count(totals.publishers, "publisher"))
}

pub fn line(window: &Window) -> String {
    let [start, end] = times(window);
    format!("{start} to {end}  {}", summary(window))
}

pub fn times(window: &Window) -> [String; 2] {
    [window.start, window.end].map(|time| humantime::format_rfc3339_seconds(time).to_string())
}

/// To six places, without zeros at the end.
fn rounded(value: f64) -> String {
    format!("{value:.6}").trim_end_matches('0').trim_end_matches('.').into()
}

pub fn json(window: &Window) -> String {
    let (Window { topic, seq, zone, min_publishers, totals, .. }, [start, end]) = (window, times(window));
    terminal::json(&Object {
        topic,
        seq: *seq,
        zone,
        time: &end,
        start: &start,
        end: &end,
        content: match totals {
            Some(totals) => released(totals),
            None => Content::Withheld { withheld: true, min_publishers: *min_publishers },
        },
    })
}

fn released(totals: &Totals) -> Content {
    fn by_field<T>(totals: &Totals, value: impl Fn(&FieldTotals) -> Option<T>) -> Named<T> {
        Named(totals.fields.iter().filter_map(|field| Some((field.name.clone(), value(field)?))).collect())
    }
    let histogram = |FieldTotals { histogram, .. }: &FieldTotals| {
        (!histogram.is_empty()).then(|| Histogram {
            edges: histogram.iter().filter_map(|bucket| bucket.from).collect(),
            counts: histogram.iter().map(|bucket| bucket.count).collect(),
        })
    };
    Content::Released {
        count: totals.count,
        publishers: totals.publishers,
        sum: by_field(totals, |field| Some(field.sum)),
        mean: by_field(totals, |field| Some(field.mean)),
        sum_of_squares: by_field(totals, |field| field.sum_of_squares),
        variance: by_field(totals, |field| field.variance),
        product: Named(totals.products.iter().map(|it| (it.factors.join("*"), it.sum)).collect()),
        histogram: by_field(totals, histogram),
    }
}

#[derive(Serialize)]
struct Object<'a> {
    topic: &'a str,
    seq: u64,
    zone: &'a str,
    time: &'a str,
    start: &'a str,
    end: &'a str,
    #[serde(flatten)]
    content: Content,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Content {
    Released {
        count: u64,
        publishers: u64,
        sum: Named<i128>,
        mean: Named<f64>,
        #[serde(skip_serializing_if = "Named::is_empty")]
        sum_of_squares: Named<i128>,
        #[serde(skip_serializing_if = "Named::is_empty")]
        variance: Named<f64>,
        #[serde(skip_serializing_if = "Named::is_empty")]
        product: Named<i128>,
        #[serde(skip_serializing_if = "Named::is_empty")]
        histogram: Named<Histogram>,
    },
    Withheld {
        withheld: bool,
        min_publishers: u64,
    },
}

#[derive(Serialize)]
struct Histogram {
    edges: Vec<i64>,
    counts: Vec<u64>,
}

/// An object whose keys keep the topic's order.
struct Named<T>(Vec<(String, T)>);

impl<T> Named<T> {
    fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl<T: Serialize> Serialize for Named<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(name, value)| (name, value)))
    }
}
