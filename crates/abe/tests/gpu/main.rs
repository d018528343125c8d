//! The GPU back end: compiled by NVRTC, run on an emulator always, and run on a card if there is one.

#![cfg(all(feature = "cuda", target_os = "linux"))]

use std::{env, fs, os::unix::fs::symlink, path::Path, process::Command};

use rand::{SeedableRng, rngs::StdRng};
use veilbus_abe::{
    Error,
    circuit::{
        Circuit, Device, Digits, Engine, Gate, MasterKey, Modulus, PaperRow, Params, Spec, Wire,
        compile_kernels,
    },
};

const NVRTC: &str = "nvidia-cuda-nvrtc-cu12==12.9.86";

/// Runs the calling test again, with the libraries in a folder first on the loader's path. Only in that
/// process does it return `true`.
fn is_rerun_with(libraries: impl FnOnce(&Path) -> std::path::PathBuf) -> bool {
    const MARK: &str = "VEILBUS_TEST_RERUN";
    if env::var_os(MARK).is_some() {
        return true;
    }
    let (scratch, thread) = (tempfile::tempdir().unwrap(), std::thread::current());
    let known = env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    let path =
        env::join_paths([libraries(scratch.path())].into_iter().chain(env::split_paths(&known))).unwrap();
    let mut rerun = Command::new(env::current_exe().unwrap());
    rerun
        .args(["--exact", thread.name().unwrap(), "--nocapture"])
        .env(MARK, "1")
        .env("LD_LIBRARY_PATH", path);
    let output = run(rerun.env("EMULATOR_FOLDER", scratch.path()));
    assert!(output.contains("1 passed"), "{output}");
    print!("{output}");
    false
}

fn run(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success(), "{command:?}: {}\n{text}", output.status);
    text
}

/// NVIDIA's package, installed once in the build folder.
fn nvrtc() -> std::path::PathBuf {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(NVRTC);
    fs::create_dir_all(&folder).unwrap();
    let lock = fs::File::create(folder.join("lock")).unwrap();
    lock.lock().unwrap();
    if !folder.join("nvidia").exists() {
        run(Command::new("python3")
            .args(["-m", "pip", "install", "--quiet", NVRTC, "--target"])
            .arg(&folder));
    }
    folder.join("nvidia/cuda_nvrtc/lib")
}

fn emulator(folder: &Path) -> std::path::PathBuf {
    fs::write(folder.join("device.h"), include_str!("device.h")).unwrap();
    fs::write(folder.join("driver.c"), include_str!("driver.c")).unwrap();
    run(Command::new("cc")
        .args("-O1 -shared -fPIC driver.c -ldl -o libcuda.so".split(' '))
        .current_dir(folder));
    symlink("libcuda.so", folder.join("libnvrtc.so")).unwrap();
    folder.into()
}

fn master(spec: Spec) -> MasterKey {
    MasterKey::from_seed(&Params::even_below_standard(spec).unwrap(), &[1; 32])
}

/// Every operation gives the CPU's bits, and the result decrypts.
fn compare(spec: Spec, circuit: &Circuit, attributes: &[bool]) {
    let (master, message) = (master(spec), vec![0x5A; spec.degree / 8]);
    let [cpu, gpu] =
        [Device::Cpu, Device::Cuda].map(|device| Engine::new(master.public_key(), device).unwrap());
    let encrypt =
        |engine: &Engine| engine.encrypt(attributes, &message, &mut StdRng::seed_from_u64(1)).unwrap();
    let ciphertext = encrypt(&gpu);
    assert_eq!(ciphertext, encrypt(&cpu), "{spec:?}");
    let (expected, found) =
        (cpu.eval_both(circuit, &ciphertext).unwrap(), gpu.eval_both(circuit, &ciphertext).unwrap());
    assert_eq!(found, expected, "{spec:?}");
    let policy = gpu.eval_pk(circuit).unwrap();
    assert_eq!((&policy, &policy.eval_ct(&ciphertext).unwrap()), (&expected.0, &expected.1), "{spec:?}");
    let key = master.issue(&policy, &mut StdRng::seed_from_u64(2)).unwrap();
    assert_eq!(*key.decrypt(&found.1).unwrap(), message);
    println!("{spec:?} agrees on {}", gpu.device_name());
}

/// Every kind of gate, digit and modulus, and every length of the last pass of a transform.
fn compare_small_sets() {
    let [x, y, z] = [0, 1, 2].map(Wire::Attribute);
    let gates = vec![
        Gate::Add(x, y),
        Gate::Subtract(z, Wire::Gate(0)),
        Gate::Multiply(Wire::Gate(0), Wire::Gate(1)),
        Gate::Nand(x, y),
        Gate::Multiply(Wire::Gate(2), Wire::Gate(3)),
    ];
    let circuit = Circuit::new(3, gates).unwrap();
    for (degree, modulus_bits, modulus, digits) in [
        (256, 56, Modulus::Prime, Digits::Naf),
        (256, 57, Modulus::Composite, Digits::Binary),
        (512, 69, Modulus::Composite, Digits::Balanced(3)),
        (1024, 84, Modulus::Prime, Digits::Balanced(11)),
        (2048, 224, Modulus::Composite, Digits::Balanced(10)),
        (4096, 85, Modulus::Composite, Digits::Balanced(11)),
        (8192, 80, Modulus::Composite, Digits::Balanced(10)),
    ] {
        compare(
            Spec { attributes: 3, degree, modulus_bits, modulus, digits },
            &circuit,
            &[true, true, false],
        );
    }
    // Enough rows for their buffers to be used again.
    let spec = Spec {
        attributes: 32,
        degree: 256,
        modulus_bits: 112,
        modulus: Modulus::Composite,
        digits: Digits::Balanced(7),
    };
    compare(spec, &Circuit::nand_tree(32).unwrap(), &[true; 32]);
}

#[test]
fn nvrtc_compiles_the_kernels() {
    if !is_rerun_with(|_| nvrtc()) {
        return;
    }
    let rows = PaperRow::all(Modulus::Prime);
    for (spec, architecture) in [(rows[3].spec, "sm_61"), (rows[9].spec, "sm_90")] {
        let params = Params::even_below_standard(spec).unwrap();
        let (code, report) = compile_kernels(&params, architecture).unwrap();
        println!("{report}");
        assert!(code.starts_with(b"\x7fELF") && report.contains("accumulate_two"));
        assert!(
            compile_kernels(&params, "sm_1").unwrap_err().to_string().contains("cannot compile for sm_1")
        );
    }
}

#[test]
fn the_kernels_agree_with_the_cpu_on_an_emulator() {
    if is_rerun_with(emulator) {
        compare_small_sets();
        let spec = Spec { degree: 256, ..PaperRow::all(Modulus::Composite)[0].spec };
        let engine = Engine::new(master(spec).public_key(), Device::Cuda).unwrap();
        assert!(engine.device_name() == "Emulator" && engine.time_ring_product(1).is_ok());
        let too_large =
            master(Spec { degree: 16384, modulus_bits: 60, digits: Digits::Balanced(10), ..spec });
        assert!(
            Engine::new(too_large.public_key(), Device::Cuda).unwrap_err().to_string().contains("up to 8192")
        );
    }
}

#[test]
fn a_card_agrees_with_the_cpu_and_a_missing_one_is_an_error() {
    let rows = [Modulus::Prime, Modulus::Composite].map(PaperRow::all);
    let first = master(rows[0][0].spec);
    assert!(Engine::new(first.public_key(), Device::Auto).unwrap().device_name().starts_with("CPU"));
    let attempt = Engine::new(first.public_key(), Device::Cuda);
    if !Path::new("/dev/nvidiactl").exists() {
        assert!(matches!(attempt, Err(Error::Device(cause)) if cause.contains("GPU")));
    } else if attempt.is_ok() || is_rerun_with(|_| nvrtc()) {
        compare_small_sets();
        for PaperRow { spec, .. } in rows.iter().flat_map(|rows| &rows[..5]) {
            let attributes = vec![spec.attributes.ilog2() % 2 == 1; spec.attributes];
            compare(*spec, &Circuit::nand_tree(spec.attributes).unwrap(), &attributes);
        }
    }
}
