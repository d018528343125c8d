//! A window of an aggregate topic, in words and in JSON.

use veilbus_client::{Bucket, FieldTotals, Window};
use veilbus_console::WindowJson;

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
    terminal::json(&WindowJson::of(window))
}
