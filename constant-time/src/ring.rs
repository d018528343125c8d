//! The ring's operations one by one, since the schemes do not reach them all in every shape.

use veilbus_ring::{Coeff, Divider, Extender, Poly, Ring, Rounder, Sampler, ntt_primes};

use crate::{Outcome, Secrets, valgrind::reveal};

const DEGREE: usize = 1024;

pub fn arithmetic_and_samplers(secrets: &mut Secrets) -> Outcome {
    let ring = Ring::new(DEGREE, &ntt_primes(30, DEGREE).take(4).collect::<Vec<_>>())?;
    let (kept, dropped) = (ring.select(0..2), ring.select(2..4));
    let mut sampler = Sampler::new(ring.backend(), &secrets.bytes(), 0);

    let mut x: Poly<Coeff> = sampler.uniform(&ring);
    x += &sampler.error(DEGREE);
    for log_deviation in [2, 53, 120] {
        x.add_wide(&sampler.flood(DEGREE, log_deviation));
    }
    let centres = sampler.normal(DEGREE);
    reveal(sampler.round(&centres)[0].to_le_bytes());

    let s = Poly::from_small(&ring, &sampler.ternary(DEGREE)).into_ntt();
    let mut product = (&x.clone().into_ntt() * &s).substitute(5);
    product -= &s;
    let divider = Divider::new(&dropped, &kept);
    reveal(divider.divide_ntt(&product).as_bytes());
    reveal(product.into_spaced_coeff(256).as_bytes());
    reveal(Extender::new(&kept, &ring).extend(&divider.divide(&x)).as_bytes());
    reveal(Rounder::new(&ring).round(&x, 10).as_bytes());
    reveal(Poly::from_small(&ring, &x.digits(0, 7)[1]).as_bytes());

    let mut packed = Vec::new();
    x.pack(&mut packed);
    let unpacked = Poly::<Coeff>::unpack(&ring, &packed)?.into_ntt().into_coeff();
    assert_eq!(reveal(unpacked.as_bytes()), reveal(x.as_bytes()));
    Ok(())
}
