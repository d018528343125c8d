//! Times and sizes as people type them. The front ends share these, which are not a stable interface.

use std::time::Duration;

use bytesize::ByteSize;

/// Keeps sums of times and sizes far from overflow.
const SECONDS_MAX: u64 = 1000 * 365 * 24 * 3600;

/// `30s`, `1h 30m`, `7 days`, or a number of seconds.
pub fn duration(text: &str) -> Result<Duration, String> {
    let text = text.trim();
    if text.ends_with('M') {
        return Err("`M` could mean minutes, months or megabytes; write `min`, `months` or `MB`".into());
    }
    let parsed = match text.parse::<f64>() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => humantime::parse_duration(&text.to_lowercase()).ok(),
    };
    let in_range = parsed.filter(|time| time.as_secs() <= SECONDS_MAX);
    in_range.ok_or_else(|| "write a time of up to 1000 years, such as 30s, 12h or 7d".into())
}

/// `2GiB`, `500 mb`, or a number of bytes.
pub fn size(text: &str) -> Result<u64, String> {
    let size = text.trim().parse::<ByteSize>().ok().filter(|size| size.0 < 1 << 62);
    size.map(|size| size.0).ok_or_else(|| "write a size such as 500MB or 10GiB".into())
}

/// A limit on a topic, or the word that lifts it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Limit {
    Unlimited,
    Seconds(u64),
    Bytes(u64),
}

pub fn time_limit(text: &str) -> Result<Limit, String> {
    if ["unlimited", "none", "never", "forever"].iter().any(|word| word.eq_ignore_ascii_case(text.trim())) {
        return Ok(Limit::Unlimited);
    }
    match duration(text)?.as_secs() {
        0 => Err("the least is one second; `unlimited` lifts the limit".into()),
        seconds => Ok(Limit::Seconds(seconds)),
    }
}

pub fn retention(text: &str) -> Result<Limit, String> {
    if text.trim().parse::<f64>().is_ok() {
        return Err("a bare number could be a time or a size; add a unit, as in 30d or 10GiB".into());
    }
    if !text.trim().ends_with(['b', 'B', 'G', 'g', 'K', 'k', 'T', 'i']) {
        return time_limit(text).map_err(|cause| format!("{cause}; a size looks like 10GiB"));
    }
    match size(text)? {
        0 => Err("the least is one byte; `unlimited` lifts the limit".into()),
        bytes => Ok(Limit::Bytes(bytes)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_of_one_retention_agree() {
        for text in ["30d", "30D", "30 days", " 30 Days ", "720h", "29d 24h"] {
            assert_eq!(retention(text), Ok(Limit::Seconds(30 * 86400)), "{text}");
        }
        for text in ["10GiB", "10gib", "10 GIB", "10Gi", "10240MiB"] {
            assert_eq!(retention(text), Ok(Limit::Bytes(10 << 30)), "{text}");
        }
        assert_eq!(retention("1.5 GB"), Ok(Limit::Bytes(1_500_000_000)));
        assert_eq!(retention("10m"), Ok(Limit::Seconds(600)));
        assert_eq!(retention("Unlimited"), Ok(Limit::Unlimited));
    }

    #[test]
    fn ambiguous_or_absurd_values_say_why() {
        for (text, reason) in [
            ("10M", "minutes, months or megabytes"),
            ("30", "add a unit"),
            ("0s", "the least is"),
            ("0B", "the least is"),
            ("soon", "write a time"),
            ("99999999999999999999GB", "write a size"),
            ("5000years", "1000 years"),
        ] {
            assert!(retention(text).unwrap_err().contains(reason), "{text}");
        }
        assert!(duration("-1").is_err() && duration("nan").is_err());
    }
}
