//! Resident memory, as Linux reports it. Other systems give no figure.

use std::fs;

use crate::timing::rounded;

/// The most that a live process has held, in megabytes.
pub fn peak_mb(pid: u32) -> Option<f64> {
    status_mb(pid, "VmHWM:")
}

/// What a live process holds, in megabytes.
pub fn resident_mb(pid: u32) -> Option<f64> {
    status_mb(pid, "VmRSS:")
}

fn status_mb(pid: u32, label: &str) -> Option<f64> {
    Some(rounded(reported_bytes(&format!("/proc/{pid}/status"), label)? as f64 / 1e6))
}

/// What can be allocated without swapping.
pub fn available_bytes() -> Option<u64> {
    reported_bytes("/proc/meminfo", "MemAvailable:")
}

fn reported_bytes(file: &str, label: &str) -> Option<u64> {
    let text = fs::read_to_string(file).ok()?;
    let kib = text.lines().find_map(|line| line.strip_prefix(label))?.split_whitespace().next()?;
    Some(kib.parse::<u64>().ok()? * 1024)
}

/// Runs `work`, and returns the most that this process held meanwhile.
pub fn peak_during<T>(work: impl FnOnce() -> T) -> (T, Option<f64>) {
    // Writing 5 lowers the recorded peak to what is resident now.
    let reset = fs::write("/proc/self/clear_refs", "5");
    let outcome = work();
    (outcome, reset.ok().and_then(|()| peak_mb(std::process::id())))
}
