//! Finds the filters that match a name, in time that does not grow with those that do not.

use std::collections::HashMap;

/// A tree with a node for each level of each filter, and a value for each filter.
pub struct Index<V> {
    below: HashMap<Box<str>, Self>,
    here: Option<V>,
}

impl<V> Default for Index<V> {
    fn default() -> Self {
        Self { below: HashMap::new(), here: None }
    }
}

impl<V: Default> Index<V> {
    pub fn get_or_default(&mut self, filter: &str) -> &mut V {
        let mut node = self;
        for level in filter.split('/') {
            node = node.below.entry(level.into()).or_default();
        }
        node.here.get_or_insert_default()
    }

    /// Changes a filter's value, and removes it unless `change` returns `true`.
    pub fn retain(&mut self, filter: &str, change: impl FnOnce(&mut V) -> bool) {
        let (level, rest) = first_level(filter);
        let Some(node) = self.below.get_mut(level) else { return };
        match rest {
            Some(rest) => node.retain(rest, change),
            None => drop(node.here.take_if(|value| !change(value))),
        }
        if node.here.is_none() && node.below.is_empty() {
            self.below.remove(level);
        }
    }

    /// Calls `visit` with the value of each filter that matches.
    pub fn visit(&mut self, name: &str, visit: &mut impl FnMut(&mut V)) {
        self.walk(Some(name), !name.starts_with('$'), visit);
    }

    fn walk(&mut self, name: Option<&str>, has_wildcards: bool, visit: &mut impl FnMut(&mut V)) {
        if name.is_none()
            && let Some(value) = &mut self.here
        {
            visit(value);
        }
        if self.below.is_empty() {
            return;
        }
        if has_wildcards && let Some(Self { here: Some(value), .. }) = self.below.get_mut("#") {
            visit(value);
        }
        let Some((level, rest)) = name.map(first_level) else { return };
        if let Some(node) = self.below.get_mut(level) {
            node.walk(rest, true, visit);
        }
        if has_wildcards && let Some(node) = self.below.get_mut("+") {
            node.walk(rest, true, visit);
        }
    }
}

fn first_level(name: &str) -> (&str, Option<&str>) {
    name.split_once('/').map_or((name, None), |(level, rest)| (level, Some(rest)))
}

#[cfg(test)]
mod tests {
    use veilbus_gateway::subjects::overlap;

    use super::*;

    #[test]
    fn it_finds_what_a_scan_would_and_forgets_all_that_is_removed() {
        let filters = ["#", "+", "a", "a/#", "a/+", "a/b", "+/b/#", "/+", "$x/#", "+/+/+"];
        let mut index = Index::<usize>::default();
        for (number, filter) in filters.into_iter().enumerate() {
            *index.get_or_default(filter) = number;
        }
        for name in ["a", "a/", "a/b", "a/b/c", "b/b", "/a", "$x", "$x/b"] {
            let mut found = Vec::new();
            index.visit(name, &mut |number| found.push(*number));
            found.sort_unstable();
            let found: Vec<_> = found.iter().map(|number| filters[*number]).collect();
            assert_eq!(found, Vec::from_iter(filters.into_iter().filter(|it| overlap(it, name))), "{name}");
        }
        for filter in filters {
            index.retain(filter, |_| false);
        }
        assert!(index.below.is_empty());
    }
}
