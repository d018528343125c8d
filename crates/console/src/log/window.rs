//! A window of an aggregate topic in JSON.

use serde::{Serialize, Serializer};
use veilbus_client::{FieldTotals, Totals, Window};

/// What the charts are drawn from, and what `veilbus sub --format json` prints.
#[derive(Serialize)]
pub struct WindowJson<'a> {
    topic: &'a str,
    pub(super) seq: u64,
    zone: &'a str,
    time: String,
    start: String,
    end: String,
    #[serde(flatten)]
    content: Content,
}

impl<'a> WindowJson<'a> {
    pub fn of(Window { topic, seq, zone, start, end, min_publishers, totals, .. }: &'a Window) -> Self {
        let start = humantime::format_rfc3339_seconds(*start).to_string();
        let end = humantime::format_rfc3339_seconds(*end).to_string();
        let content = match totals {
            Some(totals) => released(totals),
            None => Content::Withheld { withheld: true, min_publishers: *min_publishers },
        };
        Self { topic, seq: *seq, zone, time: end.clone(), start, end, content }
    }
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
