//! Tests that drive a producer or a recorder through its public methods.

mod compression;
mod named_runs;
mod pair;
mod producer;
mod queue;
mod recorder;
mod uploads;
