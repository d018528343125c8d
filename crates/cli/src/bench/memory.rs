//! Resident memory, as Linux reports it. Other systems give no figure.

use std::fs;

use super::timing::rounded;

/// The most that a live process has held, in megabytes.
pub fn peak_mb(pid: u32) -> Option<f64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let kib: f64 = status
        .lines()
        .find_map(|line| line.strip_prefix("VmHWM:"))?
        .split_whitespace()
        .next()?
        .parse()
        .ok()?;
    Some(rounded(kib * 1024.0 / 1e6))
}

/// Runs `work`, and returns the most that this process held meanwhile.
pub fn peak_during<T>(work: impl FnOnce() -> T) -> (T, Option<f64>) {
    // Writing 5 lowers the recorded peak to what is resident now.
    let reset = fs::write("/proc/self/clear_refs", "5");
    let outcome = work();
    (outcome, reset.ok().and_then(|()| peak_mb(std::process::id())))
}
