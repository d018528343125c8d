//! What one user may publish and receive.

use crate::subjects::overlap;

/// The filters within which a client may publish and receive. `None`, the default, sets no limit.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Rights {
    publish: Option<Vec<String>>,
    subscribe: Option<Vec<String>>,
}

impl Rights {
    pub(crate) fn within(publish: Vec<String>, subscribe: Vec<String>) -> Self {
        Self { publish: Some(publish), subscribe: Some(subscribe) }
    }

    pub fn may_publish(&self, name: &str) -> bool {
        reaches(&self.publish, name)
    }

    /// Whether the client may receive this name, or any name that this filter matches.
    pub fn may_receive(&self, name: &str) -> bool {
        reaches(&self.subscribe, name)
    }
}

fn reaches(limits: &Option<Vec<String>>, name: &str) -> bool {
    limits.as_ref().is_none_or(|limits| limits.iter().any(|limit| overlap(limit, name)))
}
