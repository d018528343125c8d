//! Times, sizes and other values as people type and read them.

pub use veilbus_authority::{
    text::{show_date, show_retention, show_seconds, show_size},
    typed::{Limit, duration, retention, size, time_limit},
};
