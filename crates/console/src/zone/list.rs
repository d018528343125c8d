//! Long lists: filtered, in the order that people expect, and a page at a time.

use std::cmp::Ordering;

use serde::{Deserialize, Serialize};

const PAGE_ROWS: usize = 50;

/// Which part of a list a page wants.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Query {
    /// Words that a row must all have, in any letter case.
    filter: String,
    /// The page, from 1.
    page: usize,
}

#[derive(Serialize)]
pub struct Page<Row> {
    pub rows: Vec<Row>,
    /// How many rows match the filter.
    total: usize,
    page: usize,
    pages: usize,
}

impl Query {
    pub fn is_filtered(&self) -> bool {
        !self.filter.trim().is_empty()
    }

    /// The filter's words, in lower case.
    pub fn words(&self) -> Vec<String> {
        self.filter.split_whitespace().map(str::to_lowercase).collect()
    }

    /// Keeps the rows whose `text` has every word.
    pub fn retain<Row>(&self, rows: &mut Vec<Row>, text: impl Fn(&Row) -> String) {
        if self.is_filtered() {
            let words = self.words();
            rows.retain(|row| {
                let text = text(row).to_lowercase();
                words.iter().all(|word| text.contains(word))
            });
        }
    }

    /// Cuts out the page, or the last one if the list has shrunk.
    pub fn page<Row>(&self, rows: Vec<Row>) -> Page<Row> {
        let total = rows.len();
        let pages = total.div_ceil(PAGE_ROWS).max(1);
        let page = self.page.clamp(1, pages);
        Page {
            rows: rows.into_iter().skip((page - 1) * PAGE_ROWS).take(PAGE_ROWS).collect(),
            total,
            page,
            pages,
        }
    }
}

impl<Row> Page<Row> {
    pub fn map<Other>(self, show: impl FnMut(Row) -> Other) -> Page<Other> {
        let Self { rows, total, page, pages } = self;
        Page { rows: rows.into_iter().map(show).collect(), total, page, pages }
    }
}

/// A name that sorts without regard to letter case, and with its numbers by their value.
#[derive(PartialEq, Eq)]
pub struct Natural(String);

impl Natural {
    pub fn of(name: &str) -> Self {
        Self(name.to_lowercase())
    }
}

impl Ord for Natural {
    fn cmp(&self, other: &Self) -> Ordering {
        alphanumeric_sort::compare_str(&self.0, &other.0)
    }
}

impl PartialOrd for Natural {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_sort_by_their_letters_in_any_case_and_by_the_values_of_their_numbers() {
        let mut names = ["Zoe", "bed-10", "alice", "Bed-9", "bed-100", "Bob"];
        names.sort_by_cached_key(|name| Natural::of(name));
        assert_eq!(names, ["alice", "Bed-9", "bed-10", "bed-100", "Bob", "Zoe"]);
    }

    #[test]
    fn a_row_needs_every_word_and_a_page_past_the_end_is_the_last() {
        let query = Query { filter: " WARD  7 ".into(), page: 9 };
        let mut rows: Vec<_> = (0..400).map(|number| format!("Ward-{number}")).collect();
        query.retain(&mut rows, String::clone);
        let page = query.page(rows);
        assert_eq!((page.total, page.page, page.rows.len()), (76, 2, 26));
    }
}
