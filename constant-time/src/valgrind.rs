//! Valgrind's client requests. Memcheck follows undefined bits through a program, and reports each branch and
//! address that depends on one; here "undefined" stands for "secret".

// From `valgrind.h` and `memcheck.h`.
const RUNNING_ON_VALGRIND: usize = 0x1001;
const MAKE_MEM_UNDEFINED: usize = 0x4d43_0001;
const MAKE_MEM_DEFINED: usize = 0x4d43_0002;
const GET_VBITS: usize = 0x4d43_0008;

pub fn is_running() -> bool {
    request(RUNNING_ON_VALGRIND, [0; 3]) != 0
}

/// From here on these bytes are secret, and so is whatever is computed from them.
pub fn conceal(bytes: &mut [u8]) {
    request(MAKE_MEM_UNDEFINED, [bytes.as_mut_ptr().expose_provenance(), bytes.len(), 0]);
}

/// A public copy of a result.
///
/// # Panics
/// If none of it was secret, since then the code that made it was not being watched.
#[track_caller]
pub fn reveal(result: impl AsRef<[u8]>) -> Vec<u8> {
    let mut bytes = result.as_ref().to_vec();
    let (mut secret_bits, address) = (vec![0_u8; bytes.len()], bytes.as_mut_ptr().expose_provenance());
    request(GET_VBITS, [address, secret_bits.as_mut_ptr().expose_provenance(), bytes.len()]);
    assert!(secret_bits.iter().any(|&bits| bits != 0), "no secret reached this result");
    request(MAKE_MEM_DEFINED, [address, bytes.len(), 0]);
    bytes
}

#[cfg(target_arch = "x86_64")]
#[allow(unsafe_code)]
fn request(code: usize, [a, b, c]: [usize; 3]) -> usize {
    let (arguments, mut answer) = ([code, a, b, c, 0, 0], 0);
    // SAFETY: on a processor, these turn `rdi` twice round and change only the flags. Valgrind recognises
    // them, answers in `rdx`, and writes to no memory but the buffer that `reveal` lends it.
    unsafe {
        std::arch::asm!(
            "rol rdi, 3", "rol rdi, 13", "rol rdi, 61", "rol rdi, 51", "xchg rbx, rbx",
            in("rax") arguments.as_ptr(),
            inout("rdx") answer,
            options(nostack),
        );
    }
    answer
}

/// Elsewhere valgrind is never found, and the check refuses to run.
#[cfg(not(target_arch = "x86_64"))]
fn request(_code: usize, _arguments: [usize; 3]) -> usize {
    0
}
