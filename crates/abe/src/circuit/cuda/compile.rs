//! The kernels' text for a parameter set, compiled by NVRTC, and the tables that they read.

use std::ffi::{CStr, CString};

use cudarc::nvrtc::{result, sys};
use num_traits::ToPrimitive;
use veilbus_ring::{Ntt, Poly, Small};

use crate::{
    Error,
    circuit::{Digits, Params, errors},
    wide::{Basis, Gadget, WORD_BITS, residue},
};

/// A transform must fit one block's registers and shared memory.
const DEGREE_MAX: usize = 8192;

/// The kernels' machine code for an architecture such as `sm_90`, and the compiler's report. Machine code
/// loads even if NVRTC is newer than the driver, which PTX would not.
pub fn compile_kernels(params: &Params, architecture: &str) -> Result<(Vec<u8>, String), Error> {
    if params.spec().degree > DEGREE_MAX {
        return Err(Error::Device(format!("the GPU kernels take degrees up to {DEGREE_MAX}; use the CPU")));
    }
    // SAFETY: this loads NVIDIA's library, whose initialisers ask nothing of the caller.
    if !unsafe { sys::is_culib_present() } {
        return Err(Error::Device(
            "a GPU needs NVRTC, and libnvrtc was not found; install the CUDA toolkit, or the PyPI package \
             nvidia-cuda-nvrtc-cu12 with its `lib` folder in LD_LIBRARY_PATH"
                .into(),
        ));
    }
    let text = CString::new(source(&params.0.lattice.gadget)).expect("the text has no NUL");
    let failed = |cause| Error::Device(format!("NVRTC failed: {cause}"));
    let program = result::create_program(&text, Some(c"kernels.cu")).map_err(failed)?;
    let options = [format!("--gpu-architecture={architecture}"), "--ptxas-options=-v".into()];
    // SAFETY: the program lives until the last call, and the buffer has the size that NVRTC names.
    unsafe {
        let (mut code, mut size) = (Vec::new(), 0);
        let compiled = result::compile_program(program, &options).and_then(|()| {
            sys::nvrtcGetCUBINSize(program, &mut size).result()?;
            code.resize(size, 0u8);
            sys::nvrtcGetCUBIN(program, code.as_mut_ptr().cast()).result()
        });
        let log = result::get_program_log(program).unwrap_or_default();
        let log =
            CStr::from_bytes_until_nul(bytemuck::cast_slice(&log)).unwrap_or_default().to_string_lossy();
        result::destroy_program(program).map_err(failed)?;
        compiled
            .map_err(|_| Error::Device(format!("NVRTC cannot compile for {architecture}: {}", log.trim())))?;
        Ok((code, log.into_owned()))
    }
}

/// The number of digits that `split` packs in a word.
pub(super) fn fields(gadget: &Gadget) -> usize {
    (32 / (gadget.digits.log_base() + 1)) as usize
}

fn source(gadget: &Gadget) -> String {
    let list = |words: &[u32]| words.iter().map(|word| format!("{word}u")).collect::<Vec<_>>().join(", ");
    let shape = &gadget.shape;
    let constants = [
        ("LOG_N", shape.degree.ilog2().to_string()),
        ("WORDS", shape.words.len().to_string()),
        ("WORD_BITS", WORD_BITS.to_string()),
        ("DIGITS", gadget.count.to_string()),
        ("DIGIT_BITS", gadget.digits.log_base().to_string()),
        ("IS_NAF", u8::from(gadget.digits == Digits::Naf).to_string()),
        ("IS_BINARY", u8::from(gadget.digits == Digits::Binary).to_string()),
        ("FIELDS", fields(gadget).to_string()),
        ("Q_WORDS", list(&shape.words)),
        ("POSITIVE_MAX_WORDS", list(&gadget.positive_max)),
        ("Q_RECIPROCAL", format!("{:e}", shape.modulus.to_f64().map_or(0.0, f64::recip))),
        ("ERROR_TAILS", list(&errors::TAILS)),
    ];
    let constants = constants.map(|(name, value)| format!("#define {name} {value}\n"));
    constants.concat() + include_str!("kernels.cu")
}

/// The kernels' array of `Limb`.
pub(super) fn limbs(basis: &Basis, gadget: &Gadget) -> Vec<u32> {
    let mut out = Vec::new();
    for (limb, term) in basis.terms.iter().enumerate() {
        // The entry after the last prime is read for its term alone.
        let limb = limb % basis.ring.limbs();
        let (modulus, prime) = (basis.ring.modulus(limb), basis.ring.modulus(limb).value());
        out.extend(bytemuck::cast::<_, [u32; 4]>([f64::from(prime).recip(), term.ratio]));
        let scale = [modulus.pow(2, 64), modulus.invert(basis.shape.degree as u32), basis.inverses[limb]];
        out.extend([prime, modulus.minus_inverse(), modulus.product(scale), 0]);
        out.extend((0..term.words.len() as u32).map(|word| modulus.pow(2, 32 + word * WORD_BITS)));
        out.extend(&term.words);
        out.extend((0..gadget.count.next_multiple_of(2)).map(|index| residue(&gadget.power(index), modulus)));
    }
    out
}

/// For each prime, the tree of twiddles and then that of their inverses, each with Shoup's quotient.
pub(super) fn twiddles(basis: &Basis) -> Vec<u64> {
    let degree = basis.shape.degree;
    // The first value of X is the root of unity that the ring uses.
    let x: Poly<Ntt> = basis.transform_small(&Small::from_fn(degree, 1, |i| i32::from(i == 1)));
    let mut out = Vec::new();
    for limb in 0..basis.ring.limbs() {
        let (modulus, root) = (basis.ring.modulus(limb), x.limb(limb)[0]);
        for root in [root, modulus.invert(root)] {
            out.extend((0..degree as u32).map(|node| {
                let power = u64::from(modulus.pow(root, node.reverse_bits() >> (32 - degree.ilog2())));
                ((power << 32) / u64::from(modulus.value())) << 32 | power
            }));
        }
    }
    out
}
