//! `veilbus params`.

use clap::{Args, ValueEnum};
use serde_json::json;
use veilbus_envelope::Result;
use veilbus_pre::{KeySwitching, Mode, Params, Scheme, Security, Sizes, classic};

use crate::{
    listing::{Style, names},
    strength::{Strength, UNFLOODED, generate, refusal},
};

/// Bounds far below this say nothing more, and rest on the tails of a model.
const LOG2_FAILURE_SHOWN_MIN: f64 = -1000.0;

#[derive(Args)]
pub struct Show {
    #[command(flatten)]
    strength: Strength,
    /// Bits that one ciphertext carries [default: 256]
    #[arg(long, value_name = "BITS")]
    payload: Option<usize>,
    /// The plaintext modulus, from 2 to 65536 [default: 2]
    #[arg(long, short = 'p', value_name = "P")]
    plaintext_modulus: Option<u32>,
    /// Bits of statistical security that flooding gives (ν)
    #[arg(long, value_name = "BITS")]
    nu: Option<u32>,
    /// Use BV key switching with digits of this many bits
    #[arg(long, value_name = "BITS")]
    window: Option<u32>,
    /// Use hybrid key switching with digits of this many primes
    #[arg(long, value_name = "PRIMES", conflicts_with = "window")]
    hybrid: Option<usize>,
    /// A set from section 9 of Polyakov et al., "Fast Proxy Re-Encryption for Publish/Subscribe Systems"
    #[arg(long, ignore_case = true)]
    #[arg(conflicts_with_all = ["security", "hops", "mode", "tau", "payload", "plaintext_modulus", "nu", "window", "hybrid"])]
    preset: Option<Preset>,
    #[command(flatten)]
    style: Style,
}

#[derive(Clone, Copy, ValueEnum)]
enum Preset {
    Enterprise,
    Embedded,
    #[value(name = "embedded-32-bit")]
    Embedded32Bit,
}

impl Show {
    pub fn run(self) -> Result<()> {
        if let Some(preset) = self.preset {
            return show_preset(preset, self.style);
        }
        let mut demand = self.strength.demand();
        demand.payload_bits = self.payload.unwrap_or(demand.payload_bits);
        demand.plaintext_modulus = self.plaintext_modulus.unwrap_or(demand.plaintext_modulus);
        demand.statistical_bits = self.nu.unwrap_or(demand.statistical_bits);
        demand.key_switching = (self.window.map(|window| KeySwitching::Bv { window }))
            .or(self.hybrid.map(|digit_primes| KeySwitching::Hybrid { digit_primes }));
        show(&generate(&demand)?, self.style)
    }
}

fn show(params: &Params, style: Style) -> Result<()> {
    let modulus_bits: f64 =
        params.primes().iter().chain(params.special_primes()).map(|&q| f64::from(q).log2()).sum();
    let failure = params.log2_failure().max(LOG2_FAILURE_SHOWN_MIN).ceil();
    let security = params.security().map(Security::bits);
    let key_switching = match params.key_switching() {
        KeySwitching::Bv { window } => format!("BV, {window}-bit digits"),
        KeySwitching::Hybrid { digit_primes } => format!("hybrid, {digit_primes}-prime digits"),
        other => format!("{other:?}"),
    };
    let object = json!({
        "name": params.to_string(),
        "security": security,
        "hops": params.hops(),
        "degree": params.degree(),
        "modulus_bits": modulus_bits.ceil() as u32,
        "primes": params.primes(),
        "special_primes": params.special_primes(),
        "plaintext_modulus": params.plaintext_modulus(),
        "key_switching": key_switching,
        "nu": params.statistical_bits(),
        "tau": params.delivery_budget(),
        "log2_failure": failure as i32,
        "bytes": sizes_json(params.sizes()),
        "fit_for_topics": params.is_fit_for_topics(),
    });
    let verdict = match (params.is_fit_for_topics(), params.mode()) {
        (true, Mode::Flooding) => "yes".into(),
        (true, _) => format!("yes, but {UNFLOODED}"),
        (false, _) => "no: it is weak".to_owned(),
    };
    let lines = [
        ("set", params.to_string()),
        (
            "security",
            security.map_or("below 128 bits (weak)".into(), |bits| format!("{bits} bits, post-quantum")),
        ),
        ("hops", params.hops().to_string()),
        ("ring degree", params.degree().to_string()),
        ("modulus", format!("{modulus_bits:.1} bits")),
        ("plaintext modulus", params.plaintext_modulus().to_string()),
        ("key switching", key_switching),
        ("statistical bits (nu)", names(params.statistical_bits())),
        ("deliveries an epoch (tau)", names(params.delivery_budget())),
        ("decryption failure", format!("below 2^{failure}")),
    ];
    style.show(
        &object,
        lines.into_iter().chain(size_lines(params.sizes())).chain([("fit for topics", verdict)]),
    )
}

fn show_preset(preset: Preset, style: Style) -> Result<()> {
    let demand = match preset {
        Preset::Enterprise => classic::Demand::enterprise(),
        Preset::Embedded => classic::Demand::embedded(),
        Preset::Embedded32Bit => classic::Demand::embedded_32_bit(),
    };
    let params = classic::Params::generate(&demand).map_err(refusal)?;
    let failure = params.log2_failure().max(LOG2_FAILURE_SHOWN_MIN).ceil();
    let object = json!({
        "name": params.to_string(),
        "security": null,
        "hops": params.hops(),
        "degree": params.degree(),
        "modulus_bits": params.modulus_bits(),
        "primes": params.primes(),
        "plaintext_modulus": params.plaintext_modulus(),
        "key_switching": format!("BV, {}-bit digits", params.window()),
        "log2_failure": failure as i32,
        "bytes": sizes_json(params.sizes()),
        "fit_for_topics": false,
    });
    let lines = [
        ("set", params.to_string()),
        (
            "security",
            "weak: the paper's own level, and no defence against a reader who sees deliveries".into(),
        ),
        ("hops", params.hops().to_string()),
        ("ring degree", params.degree().to_string()),
        ("modulus", format!("{} bits", params.modulus_bits())),
        ("plaintext modulus", params.plaintext_modulus().to_string()),
        ("key switching", format!("BV, {}-bit digits", params.window())),
        ("decryption failure", format!("below 2^{failure}")),
    ];
    style.show(
        &object,
        lines.into_iter().chain(size_lines(params.sizes())).chain([("fit for topics", "no".into())]),
    )
}

fn sizes_json(sizes: Sizes) -> serde_json::Value {
    json!({ "public_key": sizes.public_key, "rekey": sizes.rekey, "fresh": sizes.fresh, "delivered": sizes.delivered })
}

fn size_lines(sizes: Sizes) -> [(&'static str, String); 4] {
    [
        ("public key", sizes.public_key),
        ("re-encryption key", sizes.rekey),
        ("fresh ciphertext", sizes.fresh),
        ("delivered ciphertext", sizes.delivered),
    ]
    .map(|(label, bytes)| (label, format!("{bytes} bytes")))
}
