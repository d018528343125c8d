//! Computes how often decryption fails, counting the correlation between the coefficients of a bit.
//!
//! A bit is carried by k coefficients, 256 apart, which form an element of `Z[y] / (y^k + 1)` for
//! y = x^256. It decodes wrongly only if the absolute values of their noise sum to 192 k or more. That sum
//! is the greatest of the 2^k signed sums, and each signed sum of a product in the big ring is a total of
//! 256 independent products in the small one. Enumeration gives the law of one such term and convolution
//! gives the law of the total. The result is a union bound over signs and bits, for random keys and messages.
//!
//! The noise is `g r + f' u + x`. For NEV, `u = v e + m` and `x = e`. For NEV', `u = e` and `x = (e − m)/v`.

use std::collections::BTreeMap;

const BITS: usize = 256;
/// (q − 1)/4, the noise that a bit tolerates for each of its coefficients.
const MARGIN: i32 = 192;
/// Smaller probabilities are dropped. Together they stay far below the results.
const NEGLIGIBLE: f64 = 1e-90;

/// The probabilities of −1, 0 and 1.
const BINOMIAL: [f64; 3] = [1.0 / 4.0, 1.0 / 2.0, 1.0 / 4.0];
const TERNARY: [f64; 3] = [1.0 / 6.0, 2.0 / 3.0, 1.0 / 6.0];

fn main() {
    println!("log2 of the failure rate");
    println!("{:<10} {:>12} {:>12} {:>12}", "set", "independent", "correlated", "sharpened");
    for set in sets() {
        let (independent, Rates { correlated, sharpened }) = (set.independent_rate(), set.rates());
        println!("{:<10} {independent:>12.2} {correlated:>12.2} {sharpened:>12.2}", set.name);
    }
}

fn sets() -> [Set; 4] {
    [
        Set::plain("NEV-512", 2),
        Set::plain("NEV-1024", 4),
        Set::prime("NEV'-512", 2),
        Set::prime("NEV'-1024", 4),
    ]
}

struct Set {
    name: &'static str,
    k: usize,
    draws: Vec<Draw>,
}

/// One outcome of the encryptor's error and message, on the coefficients of one bit.
struct Draw {
    u: Vec<i32>,
    x: Vec<i32>,
    bit: i32,
    probability: f64,
}

/// Both are logarithms to base 2.
struct Rates {
    /// The figure that the documentation quotes. It draws x apart from u, and gives a 0 the margin of a 1.
    correlated: f64,
    /// The same bound without those two simplifications.
    sharpened: f64,
}

impl Set {
    fn plain(name: &'static str, k: usize) -> Self {
        let mut v = vec![0; k];
        (v[0], v[1]) = (1, -1);
        let mut draws = Vec::new();
        for (e, probability) in elements(k, TERNARY) {
            for bit in [0, 1] {
                let mut u = multiply(&v, &e);
                u[0] += bit;
                draws.push(Draw { u, x: e.clone(), bit, probability: probability / 2.0 });
            }
        }
        Self { name, k, draws }
    }

    fn prime(name: &'static str, k: usize) -> Self {
        let draw = |(e, probability): (Vec<i32>, f64)| {
            let twice_over_v = multiply(&vec![1; k], &e);
            let bit = twice_over_v[0].rem_euclid(2);
            Draw { u: e, x: twice_over_v.iter().map(|x| (x - bit) / 2).collect(), bit, probability }
        };
        Self { name, k, draws: elements(k, BINOMIAL).into_iter().map(draw).collect() }
    }

    fn rates(&self) -> Rates {
        let limit = MARGIN * self.k as i32;
        let (mut correlated, mut sharpened) = (0.0, 0.0);
        for pattern in 0..1 << self.k {
            let signs: Vec<i32> = (0..self.k).map(|i| 1 - 2 * ((pattern >> i) & 1)).collect();
            correlated += self.noise(&signs).at_least(limit);

            // One half is 385 above 0 but 384 below it, and a tie decodes to 0.
            let margin_of_zero = signs.iter().filter(|&&sign| sign > 0).count() as i32 + 1;
            let own = self.f_u(&signs, |draw| dot(&signs, &draw.x) - (1 - draw.bit) * margin_of_zero);
            let others = self.g_r(&signs).times(BITS).plus(&self.f_u(&signs, |_| 0).times(BITS - 1));
            sharpened += others.plus(&own).at_least(limit);
        }
        Rates { correlated: for_any_bit(correlated), sharpened: for_any_bit(sharpened) }
    }

    /// What the rate would be if the k coefficients of a bit were independent.
    fn independent_rate(&self) -> f64 {
        let mut first = vec![0; self.k];
        first[0] = 1;
        let size = Law::of(self.noise(&first).outcomes().map(|(value, mass)| (value.abs(), mass)));
        for_any_bit(size.times(self.k).at_least(MARGIN * self.k as i32))
    }

    /// The law of a weighted sum of the noise on one bit.
    fn noise(&self, weights: &[i32]) -> Law {
        let x = Law::of(self.draws.iter().map(|draw| (dot(weights, &draw.x), draw.probability)));
        self.g_r(weights).plus(&self.f_u(weights, |_| 0)).times(BITS).plus(&x)
    }

    /// The law of that sum for one term of g r.
    fn g_r(&self, weights: &[i32]) -> Law {
        let small = elements(self.k, BINOMIAL);
        let pairs = small.iter().flat_map(|g| small.iter().map(move |r| (g, r)));
        Law::of(pairs.map(|((g, p), (r, q))| (dot(weights, &multiply(g, r)), p * q)))
    }

    /// The law of that sum for one term of f' u, plus an offset that depends on the same draw.
    fn f_u(&self, weights: &[i32], offset: impl Fn(&Draw) -> i32) -> Law {
        let small = elements(self.k, BINOMIAL);
        let pairs = small.iter().flat_map(|f| self.draws.iter().map(move |draw| (f, draw)));
        Law::of(
            pairs.map(|((f, p), draw)| {
                (dot(weights, &multiply(f, &draw.u)) + offset(draw), p * draw.probability)
            }),
        )
    }
}

fn for_any_bit(rate: f64) -> f64 {
    (BITS as f64 * rate).log2()
}

fn dot(a: &[i32], b: &[i32]) -> i32 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

/// Every element of the small ring with coefficients in {−1, 0, 1}, and its probability.
fn elements(k: usize, law: [f64; 3]) -> Vec<(Vec<i32>, f64)> {
    let element = |index: usize| {
        let digits = (0..k as u32).map(|i| index / 3usize.pow(i) % 3);
        (digits.clone().map(|digit| digit as i32 - 1).collect(), digits.map(|digit| law[digit]).product())
    };
    (0..3usize.pow(k as u32)).map(element).collect()
}

/// The product in `Z[y] / (y^k + 1)`.
fn multiply(a: &[i32], b: &[i32]) -> Vec<i32> {
    let k = a.len();
    let term = |t: usize, i: usize| if i <= t { a[i] * b[t - i] } else { -a[i] * b[k + t - i] };
    (0..k).map(|t| (0..k).map(|i| term(t, i)).sum()).collect()
}

/// The distribution of an integer: `masses[i]` is the probability of `least + i`.
#[derive(Clone)]
struct Law {
    least: i32,
    masses: Vec<f64>,
}

impl Law {
    fn of(outcomes: impl Iterator<Item = (i32, f64)>) -> Self {
        let mut masses = BTreeMap::new();
        outcomes.for_each(|(value, mass)| *masses.entry(value).or_insert(0.0) += mass);
        let (least, greatest) = (*masses.keys().next().unwrap(), *masses.keys().last().unwrap());
        Self { least, masses: (least..=greatest).map(|value| *masses.get(&value).unwrap_or(&0.0)).collect() }
    }

    /// The law of the sum of two independent draws.
    fn plus(&self, other: &Self) -> Self {
        let mut masses = vec![0.0; self.masses.len() + other.masses.len() - 1];
        for (i, p) in self.masses.iter().enumerate() {
            for (mass, q) in masses[i..].iter_mut().zip(&other.masses) {
                *mass += p * q;
            }
        }
        let first = masses.iter().position(|&mass| mass > NEGLIGIBLE).unwrap();
        let last = masses.iter().rposition(|&mass| mass > NEGLIGIBLE).unwrap();
        Self { least: self.least + other.least + first as i32, masses: masses[first..=last].to_vec() }
    }

    /// The law of the sum of `count` independent draws.
    fn times(&self, count: usize) -> Self {
        if count == 1 {
            return self.clone();
        }
        let half = self.times(count / 2);
        if count.is_multiple_of(2) { half.plus(&half) } else { half.plus(&half).plus(self) }
    }

    fn outcomes(&self) -> impl Iterator<Item = (i32, f64)> {
        (self.least..).zip(self.masses.iter().copied())
    }

    fn at_least(&self, bound: i32) -> f64 {
        self.outcomes().filter(|&(value, _)| value >= bound).map(|(_, mass)| mass).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The expected figures come from a separate computation, and have one decimal.
    #[test]
    fn the_corrected_rates_are_reproduced_and_err_on_the_safe_side() {
        for (set, expected) in sets().iter().zip([-135.9, -115.2, -201.0, -193.9]) {
            let Rates { correlated, sharpened } = set.rates();
            assert!((correlated - expected).abs() < 0.06, "{}: {correlated}", set.name);
            assert!((expected - 1.0..expected).contains(&sharpened), "{}: {sharpened}", set.name);
        }
    }

    #[test]
    fn ignoring_the_correlation_gives_the_rates_of_the_paper() {
        assert_eq!(sets().map(|set| set.independent_rate().ceil()), [-138.0, -152.0, -200.0, -200.0]);
    }

    #[test]
    fn convolution_gives_the_tail_of_a_hundred_coins() {
        let heads = Law::of([(0, 0.5), (1, 0.5)].into_iter()).times(100);
        let ways = heads.at_least(98) * 2f64.powi(100);
        assert!((ways - (4950.0 + 100.0 + 1.0)).abs() < 1e-6, "{ways}");
    }
}
