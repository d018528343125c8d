//! What `topic info` says of an aggregate topic.

use serde::Serialize;
use veilbus_envelope::{Name, Result, aggregate::Field, lock::Lock};

use crate::{
    listing::names,
    report::count,
    values::{show_seconds, show_size},
};

#[derive(Serialize)]
pub struct Measures {
    fields: Vec<Field>,
    variance: bool,
    products: Vec<String>,
    window_s: u64,
    min_publishers: u64,
    max_readings: u64,
    reading_bytes: usize,
}

impl Measures {
    /// `None` for another lock.
    pub fn of(lock: &Lock) -> Result<Option<Self>> {
        let Some(layout) = lock.layout() else { return Ok(None) };
        let name = |place: usize| -> &Name { &layout.fields[place].name };
        Ok(Some(Self {
            fields: layout.fields.clone(),
            variance: layout.variance,
            products: layout.products.iter().map(|&(a, b)| format!("{}*{}", name(a), name(b))).collect(),
            window_s: layout.window_s,
            min_publishers: layout.min_publishers,
            max_readings: layout.readings_max,
            reading_bytes: lock.capsule_bytes()?,
        }))
    }

    pub fn lines(&self) -> Vec<(&'static str, String)> {
        let field = |Field { name, low, high, edges }: &Field| {
            let variance = if self.variance { ", with variance" } else { "" };
            let histogram =
                if edges.is_empty() { String::new() } else { format!("; buckets start at {}", names(edges)) };
            ("field", format!("{name}, {low}..{high}{variance}{histogram}"))
        };
        let window = format!(
            "{}; needs {}, holds {} of {} each",
            show_seconds(self.window_s),
            count(self.min_publishers, "publisher"),
            count(self.max_readings, "reading"),
            show_size(self.reading_bytes as u64)
        );
        let products = (!self.products.is_empty()).then(|| ("products", names(&self.products)));
        self.fields.iter().map(field).chain(products).chain([("window", window)]).collect()
    }
}
