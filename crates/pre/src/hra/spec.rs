//! Everything that defines a parameter set, and its stored form.

use std::ops::Range;

use veilbus_ring::{FLOOD_LOG_DEVIATIONS, Ring};

use crate::{
    Error, Plaintext,
    wire::{self, Reader},
};

/// What a hop does to hide the noise of its input from the recipient.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mode {
    /// Nothing. A recipient who also sees the inputs can work towards the source key.
    Cpa,
    /// Re-randomises, and adds noise of deviation 2^20. That obscures the input's noise, but proves nothing.
    FixedNoise,
    /// Re-randomises, floods widely enough for a statistical bound, and switches to a smaller modulus.
    Flooding,
    /// Re-randomises, and divides the input's noise away before the key switch, as in the paper's
    /// Appendix B. It leaves the noise of that division and of the switch bare; no HRA security is claimed.
    DivideAndRound,
}

/// How a key switch keeps its noise small.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum KeySwitching {
    /// Brakerski and Vaikuntanathan's: splits the residue of each prime into short digits.
    Bv {
        /// The bits in a digit, from 1 to 30: the papers' relinearisation window.
        window: u32,
    },
    /// Takes the residue modulo a few primes as a digit, and divides the result by special primes.
    Hybrid {
        /// The primes in a digit.
        digit_primes: usize,
    },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Spec {
    pub(super) degree: usize,
    /// The coefficients of `c0` that are kept: those at multiples of `degree / slots`.
    pub(super) slots: usize,
    pub(super) plaintext_modulus: u32,
    pub(super) mode: Mode,
    pub(super) hops: u32,
    /// The factors of `Q`. Hops drop them from the end.
    pub(super) primes: Vec<u32>,
    /// The factors of `P`; none for BV switching.
    pub(super) special_primes: Vec<u32>,
    pub(super) switching: KeySwitching,
    /// ν and τ, which the stages were sized for; zero in the modes without stages.
    pub(super) statistical_bits: u32,
    pub(super) budget: u64,
    /// One for each hop, in the modes that switch modulus.
    pub(super) stages: Vec<Stage>,
    /// The widths of `c0` and `c1` in a delivered ciphertext.
    pub(super) delivered_bits: [u32; 2],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Stage {
    /// Of the flood's deviation; zero if there is no flood.
    pub(super) log_flood: u32,
    pub(super) dropped_primes: usize,
}

/// The numbers of primes along one hop, and its flood.
#[derive(Clone, Copy, Debug)]
pub(super) struct Hop {
    pub(super) input_limbs: usize,
    pub(super) switch_limbs: usize,
    pub(super) output_limbs: usize,
    pub(super) log_flood: Option<u32>,
}

/// One digit of the key switch, and so one row of a re-encryption key.
pub(super) struct Digit {
    pub(super) limbs: Range<usize>,
    /// The digit counts multiples of `2^shift`.
    pub(super) shift: u32,
}

const SCHEME: u8 = 1;
const MODES: [Mode; 4] = [Mode::Cpa, Mode::FixedNoise, Mode::Flooding, Mode::DivideAndRound];
const FIXED_LOG_FLOOD: u32 = 20;
/// Keeps a description from committing its reader to absurd amounts of memory.
pub(super) const REKEY_WORDS_MAX: usize = 1 << 28;
pub(super) const DELIVERED_BITS_MAX: u32 = 30;

impl Mode {
    pub(super) fn has_stages(self) -> bool {
        matches!(self, Self::Flooding | Self::DivideAndRound)
    }
}

impl Spec {
    pub(super) fn default_capsule() -> Self {
        Self {
            degree: 4096,
            slots: 256,
            plaintext_modulus: 2,
            mode: Mode::Flooding,
            hops: 1,
            primes: vec![1_073_668_097, 1_073_651_713],
            special_primes: vec![1_073_692_673],
            switching: KeySwitching::Hybrid { digit_primes: 1 },
            statistical_bits: 48,
            budget: 1 << 18,
            stages: vec![Stage { log_flood: 53, dropped_primes: 0 }],
            delivered_bits: [6, 10],
        }
    }

    /// The hop taken after `done` others.
    pub(super) fn hop(&self, done: u32) -> Hop {
        let earlier = self.stages.iter().take(done as usize);
        let input_limbs = self.primes.len() - earlier.map(|stage| stage.dropped_primes).sum::<usize>();
        let stage = self.stages.get(done as usize);
        let output_limbs = input_limbs - stage.map_or(0, |stage| stage.dropped_primes);
        let (switch_limbs, log_flood) = match self.mode {
            Mode::Cpa => (input_limbs, None),
            Mode::FixedNoise => (input_limbs, Some(FIXED_LOG_FLOOD)),
            Mode::Flooding => (input_limbs, stage.map(|stage| stage.log_flood)),
            Mode::DivideAndRound => (output_limbs, None),
        };
        Hop { input_limbs, switch_limbs, output_limbs, log_flood }
    }

    /// The digits of a ciphertext with so many primes. With fewer primes, they use fewer rows of the key.
    pub(super) fn digits(&self, limbs: usize) -> impl Iterator<Item = Digit> {
        let (step, window) = match self.switching {
            KeySwitching::Bv { window } => (1, window),
            KeySwitching::Hybrid { digit_primes } => (digit_primes, u32::BITS),
        };
        (0..limbs).step_by(step).flat_map(move |first| {
            let shifts = (0..bits(&self.primes[first..=first]) as u32).step_by(window as usize);
            shifts.map(move |shift| Digit { limbs: first..limbs.min(first + step), shift })
        })
    }

    pub(super) fn weight_max(&self) -> usize {
        crate::bounds::weight_max(self.degree)
    }

    pub(super) fn rekey_words(&self) -> usize {
        let limbs = self.primes.len();
        2 * self.digits(limbs).count() * (limbs + self.special_primes.len()) * self.degree
    }

    /// Of `QP`, the modulus of the keys.
    pub(super) fn log2_modulus(&self) -> f64 {
        log2_product(&self.primes) + log2_product(&self.special_primes)
    }

    /// Checks all that the code relies on, except what building the ring checks. It does not judge the
    /// noise, so that a stored set stays readable whatever later estimates say.
    pub(super) fn validate(&self) -> Result<(), Error> {
        let require =
            |holds: bool, rule: &str| holds.then_some(()).ok_or_else(|| Error::InvalidParams(rule.into()));
        let (limbs, special) = (self.primes.len(), self.special_primes.len());
        require(
            Ring::DEGREE_MIN <= self.slots && self.slots <= self.degree && self.degree <= Ring::DEGREE_MAX,
            "the payload needs from 256 to N coefficients, and N is at most 32768",
        )?;
        require(Plaintext::MODULI.contains(&self.plaintext_modulus), "p must be from 2 to 65536")?;
        require(limbs > 0 && limbs + special <= Ring::LIMBS_MAX, "there must be from 1 to 60 primes")?;
        require(self.primes.iter().all(|&q| q > self.plaintext_modulus), "every prime of Q must exceed p")?;
        require(self.hops > 0, "there must be at least one hop")?;
        match self.switching {
            KeySwitching::Bv { window } => require(
                (1..=30).contains(&window) && special == 0,
                "BV switching needs a window from 1 to 30 and no special prime",
            ),
            KeySwitching::Hybrid { digit_primes } => require(
                (1..=limbs).contains(&digit_primes) && special > 0,
                "hybrid switching needs a special prime, and digits no wider than Q",
            ),
        }?;
        require(self.rekey_words() <= REKEY_WORDS_MAX, "a re-encryption key would need more than 1 GiB")?;
        require(
            self.delivered_bits.iter().all(|bits| (1..=DELIVERED_BITS_MAX).contains(bits)),
            "delivered coefficients must have from 1 to 30 bits",
        )?;
        require(
            self.stages_are_valid(),
            "the floods and modulus switches do not suit the mode and the primes",
        )
    }

    fn stages_are_valid(&self) -> bool {
        if !self.mode.has_stages() {
            return self.stages.is_empty() && self.statistical_bits == 0 && self.budget == 0;
        }
        let valid = |(done, stage): (u32, &Stage)| match self.mode {
            // The last hop's modulus switch is the rounding to the delivered widths.
            Mode::Flooding => {
                FLOOD_LOG_DEVIATIONS.contains(&stage.log_flood)
                    && (stage.dropped_primes == 0) == (done == self.hops)
            }
            _ => stage.log_flood == 0 && stage.dropped_primes > 0,
        };
        self.stages.len() == self.hops as usize
            && self.statistical_bits > 0
            && self.budget > 0
            && self.stages.iter().map(|stage| stage.dropped_primes).sum::<usize>() < self.primes.len()
            && (1..).zip(&self.stages).all(valid)
    }

    pub(super) fn to_bytes(&self) -> Vec<u8> {
        let mut out = wire::start_params(SCHEME);
        let (switching, digit_size) = match self.switching {
            KeySwitching::Bv { window } => (0, window),
            KeySwitching::Hybrid { digit_primes } => (1, digit_primes as u32),
        };
        let [c0_bits, c1_bits] = self.delivered_bits;
        let (log_degree, log_slots) = (self.degree.ilog2(), self.slots.ilog2());
        let bytes = [
            self.mode as u32,
            log_degree,
            log_slots,
            switching,
            digit_size,
            c0_bits,
            c1_bits,
            self.statistical_bits,
        ];
        out.extend(bytes.map(|field| field as u8));
        out.extend(self.budget.to_le_bytes());
        out.extend(self.plaintext_modulus.to_le_bytes());
        out.extend(self.hops.to_le_bytes());
        for primes in [&self.primes, &self.special_primes] {
            out.push(primes.len() as u8);
            out.extend(primes.iter().flat_map(|prime| prime.to_le_bytes()));
        }
        out.push(self.stages.len() as u8);
        out.extend(self.stages.iter().flat_map(|stage| [stage.log_flood as u8, stage.dropped_primes as u8]));
        out
    }

    pub(super) fn from_bytes(bytes: &[u8]) -> Result<Self, Error> {
        let mut reader = Reader::open_params(bytes, SCHEME)?;
        let [mode, log_degree, log_slots, switching, digit_size, c0_bits, c1_bits, statistical_bits] =
            reader.array()?.map(u32::from);
        let power_of_two = |log| 1usize.checked_shl(log).ok_or(Error::Malformed("a length is out of range"));
        let primes = |reader: &mut Reader| (0..reader.u8()?).map(|_| reader.u32()).collect::<Result<_, _>>();
        let stage = |[log_flood, dropped]: [u8; 2]| Stage {
            log_flood: log_flood.into(),
            dropped_primes: dropped.into(),
        };
        let spec = Self {
            mode: *MODES.get(mode as usize).ok_or(Error::Malformed("the mode is unknown"))?,
            degree: power_of_two(log_degree)?,
            slots: power_of_two(log_slots)?,
            switching: match switching {
                0 => KeySwitching::Bv { window: digit_size },
                1 => KeySwitching::Hybrid { digit_primes: digit_size as usize },
                _ => return Err(Error::Malformed("the kind of key switching is unknown")),
            },
            delivered_bits: [c0_bits, c1_bits],
            statistical_bits,
            budget: u64::from_le_bytes(reader.array()?),
            plaintext_modulus: reader.u32()?,
            hops: reader.u32()?,
            primes: primes(&mut reader)?,
            special_primes: primes(&mut reader)?,
            stages: (0..reader.u8()?).map(|_| reader.array().map(stage)).collect::<Result<_, _>>()?,
        };
        reader.finish().map(|()| spec)
    }
}

/// The packed width of a residue modulo all these primes.
pub(super) fn bits(primes: &[u32]) -> usize {
    primes.iter().map(|prime| prime.ilog2() as usize + 1).sum()
}

pub(super) fn log2_product(primes: &[u32]) -> f64 {
    primes.iter().map(|&prime| f64::from(prime).log2()).sum()
}
