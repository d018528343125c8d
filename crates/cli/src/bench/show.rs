//! The benchmarks' results, notices and failures, in the command's words.

use serde_json::{Map, Value, json};
use veilbus_bench::{
    Figures, Notice, abe, bus,
    homomorphic::{Comparison, Spread},
    interleaved, mqtt, papers,
};
use veilbus_envelope::{Error, Result, error};

use crate::{
    listing::{Style, names},
    report::{print, say},
    strength::refusal,
    values::show_size,
};

pub fn notice(notice: Notice) {
    match notice {
        Notice::NoNatsServer => {
            say("warning: the cluster is left out: put nats-server on PATH, or use `--nats-server FILE`")
        }
        Notice::NoMosquitto => {
            say("Mosquitto is not installed, so there is no comparison; name one with `--mosquitto PATH`")
        }
        Notice::TimingTree { attributes, modulus } => {
            say(format_args!("timing {attributes} attributes, {modulus:?} modulus"))
        }
    }
}

pub fn failure(cause: veilbus_bench::Error) -> Error {
    use veilbus_bench::Error::*;
    match cause {
        HopsOutOfRange { hops_max } => {
            error!(Invalid, "--hops must be from 1 to {hops_max} for a checked capsule")
        }
        NoParameters(cause) => refusal(cause),
        NoMemory { attributes, bytes } => {
            error!(Failed, "{attributes} attributes need {} of free memory", show_size(bytes))
                .with_hint("choose smaller trees with `--attributes`")
        }
        NoDevice(cause) => error!(Failed, "{cause}").with_hint("`--device cpu` needs no GPU"),
        NoNatsServer => error!(Failed, "{cause}").with_hint("name one with `--nats-server FILE`"),
        Other(cause) => cause,
    }
}

fn object(Figures(figures): &Figures) -> Map<String, Value> {
    figures.iter().map(|(name, value)| ((*name).into(), value.clone())).collect()
}

pub fn figures(style: Style, figures: Figures) -> Result<()> {
    let text = |value| match value {
        Value::String(text) => text,
        other => other.to_string(),
    };
    style.show(&object(&figures), figures.0.into_iter().map(|(name, value)| (name, text(value))))
}

pub fn bus(style: Style, mut report: bus::Report) -> Result<()> {
    if report.sweep.is_empty() {
        return figures(style, report.figures);
    }
    if style.json {
        report.figures.add("sweep", json!(report.sweep));
        return figures(style, report.figures);
    }
    figures(style, report.figures)?;
    style.list(&report.sweep, ["VARIED", "VALUE", "PUBLISH MB/S", "SUBSCRIBE MB/S"], |point| {
        [
            point.varied.into(),
            point.value.to_string(),
            point.publish_mb_per_s.to_string(),
            point.subscribe_mb_per_s.to_string(),
        ]
    })
}

pub fn log(style: Style, parts: Vec<(&'static str, Figures)>) -> Result<()> {
    if style.json {
        return figures(
            style,
            Figures(parts.iter().map(|(name, part)| (*name, object(part).into())).collect()),
        );
    }
    let mut rows = Vec::new();
    for (part, Figures(figures)) in parts {
        rows.extend(figures.into_iter().map(|(name, value)| [part.into(), name.into(), value.to_string()]));
    }
    style.list(&rows, ["PART", "FIGURE", "VALUE"], <[String; 3]>::clone)
}

pub fn interleaved(style: Style, rows: &[interleaved::Row]) -> Result<()> {
    let titles = ["VARIED", "VALUE", "PUBLISHER B", "READER B", "PUBLISHER µS", "BROKER µS", "READER µS"];
    style.list(rows, titles, |row| {
        [
            row.varied.into(),
            row.value.to_string(),
            row.publisher_bytes.to_string(),
            row.reader_bytes.to_string(),
            row.publisher_cpu_us.to_string(),
            row.broker_cpu_us.to_string(),
            row.reader_cpu_us.to_string(),
        ]
    })
}

pub fn mqtt(style: Style, rows: &[mqtt::Row]) -> Result<()> {
    style.list(rows, ["IN FLIGHT", "VEILBUS MSG/S", "MOSQUITTO MSG/S", "RATIO"], |row| {
        let ratio = row.ratio.map(|ratio| format!("{ratio:.2}"));
        [row.in_flight.to_string(), row.veilbus_per_s.to_string(), names(row.mosquitto_per_s), names(ratio)]
    })
}

pub fn papers(style: Style, rows: &[papers::Row]) -> Result<()> {
    let titles = ["TABLE", "ROW", "ENC ms", "REENC ms", "DEC ms", "CT bytes", "PEAK MB", "ALSO", "THE PAPER"];
    style.list(rows, titles, |row| {
        let ms = |us: f64| format!("{:.3}", us / 1000.0);
        [
            row.table.into(),
            row.row.clone(),
            ms(row.times.encrypt_us),
            ms(row.times.reencrypt_us),
            ms(row.times.decrypt_us),
            row.times.ciphertext_bytes.to_string(),
            names(row.peak_resident_mb),
            row.measured.clone(),
            row.printed.clone(),
        ]
    })
}

pub fn abe(style: Style, mut report: abe::Report) -> Result<()> {
    if style.json {
        report.figures.add("trees", json!(report.trees));
        return figures(style, report.figures);
    }
    figures(style, report.figures)?;
    print("")?;
    let titles = [
        "ATTRIBUTES",
        "MODULUS",
        "K",
        "N",
        "KEYGEN MS",
        "DECRYPT",
        "ENCRYPT",
        "CHANGING",
        "FIXED",
        "TITAN XP FIXED",
        "SPEED-UP",
    ];
    style.list(&report.trees, titles, |tree| {
        [
            tree.attributes.to_string(),
            tree.modulus.into(),
            tree.k.to_string(),
            tree.n.to_string(),
            tree.keygen_ms.to_string(),
            tree.decrypt_ms.to_string(),
            tree.encrypt_ms.to_string(),
            tree.changing_ms.to_string(),
            tree.fixed_ms.to_string(),
            names(tree.titan_xp_fixed_ms),
            names(tree.fixed_speedup),
        ]
    })
}

/// The table of the homomorphic operations.
pub fn operations(ours: &Comparison) -> Result<()> {
    let spread = |Spread { median, min, max }: &Spread| format!("{median:.1} ({min:.1} to {max:.1})");
    let line = |name: &str, add: &str, multiply: &str| print(format_args!("{name:<44}{add:<24}{multiply}"));
    let row = |name: &str, add: &Spread, multiply: &Spread| line(name, &spread(add), &spread(multiply));
    line(&format!("MEDIAN AND RANGE OF {} ROUNDS", ours.rounds), "ADD", "MULTIPLY AND RELINEARISE")?;
    row(&format!("{}, {} bits, µs", ours.set, ours.modulus_bits), &ours.add_us, &ours.multiply_us)?;
    if let Some(theirs) = &ours.openfhe {
        let name = format!("OpenFHE {}, {} bits, µs", theirs.setting.version, theirs.setting.modulus_bits);
        row(&name, &theirs.add_us, &theirs.multiply_us)?;
        row("times as fast as OpenFHE", &theirs.add_ratio, &theirs.multiply_ratio)?;
    }
    print("")
}
