use num_bigint::{BigInt, BigUint};
use veilbus_ring::{Backend, Poly, Sampler, Words};

use super::*;

const DEGREE: usize = 256;

fn shapes() -> Vec<(Shape, Vec<u32>)> {
    let mut shapes = Vec::new();
    for bits in [28, 36, 48, 56, 57, 60, 112, 132, 224] {
        let prime = primes::largest(bits);
        let basis = primes::above(&(&prime * &prime * 4u8 * DEGREE), DEGREE);
        shapes.push((Shape::new(DEGREE, prime), basis));
        let factors = primes::factors(bits, DEGREE).unwrap();
        shapes.push((Shape::new(DEGREE, primes::product(&factors)), factors));
    }
    shapes
}

fn numbers(element: &Element) -> Vec<BigInt> {
    let number = |i: usize| element.0[i..].iter().step_by(DEGREE).rfold(BigInt::ZERO, |x, w| (x << 28) + w);
    (0..DEGREE).map(number).collect()
}

/// Uniform, but for the values at which a comparison or a carry turns.
fn sample(shape: &Shape, label: u64) -> Element {
    let mut element = shape.uniform(&mut Sampler::new(Backend::PORTABLE, &[1; 32], label));
    let (q, half) = (&shape.modulus, &shape.modulus >> 1u8);
    let edges = [BigUint::ZERO, 1u8.into(), q - 1u8, &half - 1u8, &half + 1u8, half, q / 3u8, q / 3u8 + 1u8];
    for (position, edge) in edges.iter().enumerate() {
        for (plane, word) in words_of(edge, shape.words.len()).into_iter().enumerate() {
            element.0[plane * DEGREE + position] = word;
        }
    }
    element
}

#[test]
fn the_largest_primes_are_the_known_ones() {
    for (bits, gap) in [(36, 5u32), (60, 93), (64, 59), (127, 1), (128, 159)] {
        assert_eq!(primes::largest(bits) + gap, BigUint::from(1u8) << bits);
    }
}

#[test]
fn products_agree_with_schoolbook_arithmetic_on_every_back_end() {
    for (shape, primes) in shapes() {
        let (a, b, q) = (sample(&shape, 0), sample(&shape, 1), BigInt::from(shape.modulus.clone()));
        let (mut expected, b_numbers) = (vec![BigInt::ZERO; DEGREE], numbers(&b));
        for (i, x) in numbers(&a).iter().enumerate() {
            for (j, y) in b_numbers.iter().enumerate() {
                expected[(i + j) % DEGREE] += if i + j < DEGREE { x * y } else { -(x * y) };
            }
        }
        let expected: Vec<BigInt> = expected.iter().map(|x| (x % &q + &q) % &q).collect();
        for backend in Backend::available() {
            let mut basis = Basis::new(&shape, &primes).unwrap();
            basis.ring = basis.ring.with_backend(backend);
            assert_eq!(basis.reduce(&basis.residues(&a)), a);
            let product = basis.reduce(&(&basis.transform(&a) * &basis.transform(&b)).into_coeff());
            assert_eq!(numbers(&product), expected, "{} bits on {backend:?}", shape.bits());
            assert_eq!(basis.reduce(&Poly::zero(&basis.ring)).0, Words::zeroed(shape.len()));
        }
    }
}

#[test]
fn digits_are_short_and_sum_to_the_coefficient() {
    let kinds = [2, 3, 5, 7, 12].map(Digits::Balanced).into_iter().chain([Digits::Binary, Digits::Naf]);
    for (digits, (shape, _)) in kinds.flat_map(|digits| shapes().into_iter().map(move |s| (digits, s))) {
        let (gadget, element) = (Gadget::new(&shape, digits), sample(&shape, 2));
        let q = BigInt::from(shape.modulus.clone());
        for backend in Backend::available() {
            let split = gadget.split(backend, &element);
            let rows: Vec<Vec<i32>> = (0..gadget.count).map(|index| split.values(index).collect()).collect();
            for (i, x) in numbers(&element).into_iter().enumerate() {
                let sum: BigInt = (0..gadget.count).map(|h| BigInt::from(gadget.power(h)) * rows[h][i]).sum();
                let is_negative = digits != Digits::Binary && &x * 2 > q;
                assert_eq!(sum, if is_negative { x - &q } else { x }, "{digits:?}, {} bits", shape.bits());
                assert!(rows.iter().all(|row| row[i].abs() <= 1 << (digits.log_base() - 1)));
                let is_sparse = rows.windows(2).all(|pair| pair[0][i] * pair[1][i] == 0);
                assert!(digits != Digits::Naf || is_sparse);
            }
        }
    }
}

#[test]
fn packing_keeps_an_element_and_refuses_the_modulus() {
    for (shape, _) in shapes() {
        let (mut element, mut bytes) = (sample(&shape, 3), Vec::new());
        shape.pack(&element, &mut bytes);
        assert_eq!((bytes.len(), shape.unpack(&bytes)), (shape.packed_bytes(), Ok(element.clone())));
        (0..shape.words.len()).for_each(|plane| element.0[plane * DEGREE] = shape.words[plane]);
        bytes.clear();
        shape.pack(&element, &mut bytes);
        assert_eq!(shape.unpack(&bytes), Err(Error::UNREDUCED));
    }
}
