//! The CPU time and the disk that a process uses, as Linux reports them.

use std::{fs, os::unix::fs::MetadataExt, path::Path};

use veilbus_envelope::{Context, Result, error};
use veilbus_sandbox::Sandbox;

/// The unit of the times in `/proc`.
const TICK_US: f64 = 10_000.0;
/// The unit of [`MetadataExt::blocks`].
const BLOCK_BYTES: u64 = 512;

/// A process's user and system time.
pub fn cpu_us(pid: Option<u32>) -> Result<f64> {
    let pid = pid.ok_or_else(|| error!(Failed, "a process has ended early"))?;
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).context("cannot read a process's CPU time")?;
    let after_name = stat.rsplit(')').next().unwrap_or_default();
    let ticks: Result<f64, _> = after_name.split_whitespace().skip(11).take(2).map(str::parse::<f64>).sum();
    Ok(ticks.context("cannot read a process's CPU time")? * TICK_US)
}

/// The space allocated to the broker's home, and to the deleted files that the broker still has open.
pub fn disk_bytes(zone: &Sandbox) -> u64 {
    let descriptors = zone.broker_pid().and_then(|pid| fs::read_dir(format!("/proc/{pid}/fd")).ok());
    let open = descriptors.into_iter().flatten().flatten().flat_map(|entry| fs::metadata(entry.path()));
    let deleted: u64 = open.filter(|file| file.nlink() == 0).map(|file| file.blocks()).sum();
    (blocks_under(&zone.path("srv")) + deleted) * BLOCK_BYTES
}

/// A file that goes while it is counted takes no space.
fn blocks_under(path: &Path) -> u64 {
    let own = fs::symlink_metadata(path).map_or(0, |file| file.blocks());
    let entries = fs::read_dir(path).into_iter().flatten().flatten();
    own + entries.map(|entry| blocks_under(&entry.path())).sum::<u64>()
}
