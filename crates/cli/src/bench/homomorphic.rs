//! Addition, and multiplication with relinearisation, on one thread and in turns with OpenFHE.

use std::{
    fmt,
    io::{self, BufRead, BufReader, Lines, Write},
    path::Path,
    process::{Child, ChildStdin, ChildStdout, Command, Stdio},
    time::Duration,
};

use rand::RngExt;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use veilbus_envelope::{Context, Result, error};
use veilbus_pre::bgv::{Ciphertext, Demand, Params, RelinKey, SecretKey};

use super::timing::{failed, median_us, rounded};

/// What each side spends on one operation in a round. The machine's speed drifts little in that time.
const TURN: Duration = Duration::from_millis(20);

#[derive(Serialize)]
pub(super) struct Comparison {
    set: String,
    modulus_bits: u32,
    rounds: usize,
    add_us: Spread,
    multiply_us: Spread,
    #[serde(skip_serializing_if = "Option::is_none")]
    openfhe: Option<Against>,
}

#[derive(Serialize)]
struct Against {
    #[serde(flatten)]
    setting: Setting,
    add_us: Spread,
    multiply_us: Spread,
    /// OpenFHE's time over ours, round by round.
    add_ratio: Spread,
    multiply_ratio: Spread,
}

#[derive(Serialize, Deserialize)]
struct Setting {
    version: String,
    degree: usize,
    plaintext_modulus: u32,
    modulus_bits: u32,
}

/// Over the rounds.
#[derive(Serialize)]
struct Spread {
    median: f64,
    min: f64,
    max: f64,
}

/// One side's medians in one round.
#[derive(Deserialize)]
struct Round {
    add_us: f64,
    multiply_us: f64,
}

/// `openfhe` is a Python interpreter that has OpenFHE's wheel. There is at least one round.
pub(super) fn run(openfhe: Option<&Path>, rounds: usize) -> Result<Comparison> {
    // OpenFHE's default room: one multiplication, five additions at each level and no flooded hop.
    let mut demand = Demand::default();
    (demand.slots, demand.plaintext_modulus) = (8192, 65537);
    (demand.depth, demand.additions, demand.hops) = (1, 5, 0);
    let params = Params::generate(&demand).map_err(failed)?;
    let operands = Operands::checked(&params)?;
    let mut peer = openfhe.map(|python| Peer::start(python, &params)).transpose()?;

    let (mut ours, mut theirs) = (Vec::new(), Vec::new());
    for _ in 0..rounds.max(1) {
        ours.push(operands.round()?);
        if let Some((peer, _)) = &mut peer {
            theirs.push(peer.round()?);
        }
    }
    let [add_us, multiply_us] = spreads(&ours);
    Ok(Comparison {
        set: params.to_string(),
        modulus_bits: params.modulus_bits(),
        rounds: ours.len(),
        add_us,
        multiply_us,
        openfhe: peer.map(|(_, setting)| Against::new(setting, &ours, &theirs)),
    })
}

struct Operands {
    x: Ciphertext,
    y: Ciphertext,
    relin: RelinKey,
}

impl Operands {
    /// Two ciphertexts of random slots, whose sum and product have been compared with the plain ones.
    fn checked(params: &Params) -> Result<Self> {
        let (rng, t) = (&mut rand::rng(), params.plaintext_modulus());
        let secret = SecretKey::generate(params, rng);
        let [xs, ys]: [Vec<u32>; 2] =
            [(); 2].map(|()| (0..params.degree()).map(|_| rng.random_range(0..t)).collect());
        let [x, y] = [&xs, &ys].map(|slots| secret.public_key().encrypt(slots, rng).map_err(failed));
        let (x, y, relin) = (x?, y?, secret.relinearisation_key(rng));

        let check = |result: Result<Ciphertext, _>, plain: fn(u64, u64) -> u64| {
            let slots = result.and_then(|result| secret.decrypt(&result)).map_err(failed)?;
            let expected = xs.iter().zip(&ys).map(|(&a, &b)| plain(a.into(), b.into()) % u64::from(t));
            let right = expected.eq(slots.iter().map(|&slot| u64::from(slot)));
            if right { Ok(()) } else { Err(error!(Failed, "a result decrypts to the wrong values")) }
        };
        check(x.add(&y), |a, b| a + b)?;
        check(x.multiply(&y, &relin), |a, b| a * b)?;
        Ok(Self { x, y, relin })
    }

    fn round(&self) -> Result<Round> {
        Ok(Round {
            add_us: median_us(TURN, || self.x.add(&self.y))?,
            multiply_us: median_us(TURN, || self.x.multiply(&self.y, &self.relin))?,
        })
    }
}

/// A Python that runs `openfhe.py`, until it is dropped.
struct Peer {
    child: Child,
    requests: ChildStdin,
    answers: Lines<BufReader<ChildStdout>>,
}

impl Peer {
    fn start(python: &Path, ours: &Params) -> Result<(Self, Setting)> {
        let mut command = Command::new(python);
        command.args(["-c", include_str!("openfhe.py")]);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().context(format_args!("cannot run {}", python.display()))?;
        let (requests, answers) = child.stdin.take().zip(child.stdout.take()).expect("both are piped");
        let mut peer = Self { child, requests, answers: BufReader::new(answers).lines() };
        let setting: Setting = peer.answer()?;
        if (setting.degree, setting.plaintext_modulus) != (ours.degree(), ours.plaintext_modulus()) {
            return Err(error!(Failed, "OpenFHE's degree or plaintext modulus is not that of {ours}"));
        }
        Ok((peer, setting))
    }

    fn round(&mut self) -> Result<Round> {
        writeln!(self.requests, "{}", TURN.as_secs_f64()).context("OpenFHE stopped")?;
        self.answer()
    }

    fn answer<T: DeserializeOwned>(&mut self) -> Result<T> {
        let Some(Ok(line)) = self.answers.next() else {
            let complaint = self.child.stderr.take().and_then(|stderr| io::read_to_string(stderr).ok());
            let cause =
                complaint.as_deref().and_then(|text| text.lines().last()).unwrap_or("it gave no reason");
            return Err(error!(Failed, "OpenFHE stopped: {cause}")
                .with_hint("name a CPython 3.10 in which `pip install openfhe` has been run"));
        };
        serde_json::from_str(&line).context("cannot read OpenFHE's answer")
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

impl Against {
    fn new(setting: Setting, ours: &[Round], theirs: &[Round]) -> Self {
        let ratio = |(ours, theirs): (&Round, &Round)| Round {
            add_us: theirs.add_us / ours.add_us,
            multiply_us: theirs.multiply_us / ours.multiply_us,
        };
        let [add_us, multiply_us] = spreads(theirs);
        let [add_ratio, multiply_ratio] = spreads(&ours.iter().zip(theirs).map(ratio).collect::<Vec<_>>());
        Self { setting, add_us, multiply_us, add_ratio, multiply_ratio }
    }
}

/// Of addition, and of multiplication.
fn spreads(rounds: &[Round]) -> [Spread; 2] {
    let spread = |pick: fn(&Round) -> f64| {
        let mut values: Vec<f64> = rounds.iter().map(pick).map(rounded).collect();
        values.sort_by(f64::total_cmp);
        Spread { median: values[values.len() / 2], min: values[0], max: values[values.len() - 1] }
    };
    [spread(|round| round.add_us), spread(|round| round.multiply_us)]
}

impl fmt::Display for Spread {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{:.1} ({:.1} to {:.1})", self.median, self.min, self.max))
    }
}

impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut row = |name: &str, add: &dyn fmt::Display, multiply: &dyn fmt::Display| {
            writeln!(f, "{name:<44}{add:<24}{multiply}")
        };
        row(&format!("MEDIAN AND RANGE OF {} ROUNDS", self.rounds), &"ADD", &"MULTIPLY AND RELINEARISE")?;
        row(&format!("{}, {} bits, µs", self.set, self.modulus_bits), &self.add_us, &self.multiply_us)?;
        let Some(theirs) = &self.openfhe else { return Ok(()) };
        let Setting { version, modulus_bits, .. } = &theirs.setting;
        row(&format!("OpenFHE {version}, {modulus_bits} bits, µs"), &theirs.add_us, &theirs.multiply_us)?;
        row("times as fast as OpenFHE", &theirs.add_ratio, &theirs.multiply_ratio)
    }
}
