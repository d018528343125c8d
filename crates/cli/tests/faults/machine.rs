//! The disk and the clock that one home's processes see, by way of `shim.c`.

use std::{
    fs::{self, File},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    process::Command,
    sync::LazyLock,
};

/// The numbers are those of `shim.c`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trouble {
    /// `kill -9`, just before the operation.
    Kill = 1,
    /// The process dies in mid-write, and sectors that were not synced go back to what they held.
    PowerCut = 2,
    /// The write is cut short, and later ones fail until the disk is mended.
    Full = 3,
    /// The process dies just before the operation, or ends, and standard output loses what was not synced.
    LostOutput = 4,
}

/// The fields of the control file.
enum Field {
    ClockOffset,
    HasStruck,
    Spared,
    Trouble,
}

pub struct Machine {
    path: PathBuf,
    control: File,
}

static SHIM: LazyLock<PathBuf> = LazyLock::new(|| {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/faults/shim.c");
    let shim = Path::new(env!("CARGO_TARGET_TMPDIR")).join("fault-shim.so");
    // Renamed into place, since another run of the tests may be using the old one.
    let draft = shim.with_extension(std::process::id().to_string());
    let mut compiler = Command::new("cc");
    compiler.args(["-shared", "-fPIC", "-O1", "-o"]).args([&draft, &source]).args(["-ldl", "-pthread"]);
    let output = compiler.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    fs::rename(draft, &shim).unwrap();
    shim
});

impl Machine {
    /// `path` is the control file, which is made if need be.
    pub fn at(path: PathBuf) -> Self {
        let control =
            File::options().read(true).write(true).create(true).truncate(false).open(&path).unwrap();
        control.set_len(32).unwrap();
        Self { path, control }
    }

    pub fn host(&self, command: &mut Command) {
        command.env("LD_PRELOAD", &*SHIM).env("FAULT_CONTROL", &self.path);
    }

    /// The trouble meets the operation after the next `spared`. Writes, syncs, truncations and deletions count.
    pub fn arm(&self, trouble: Trouble, spared: u64) {
        self.set(Field::HasStruck, 0);
        self.set(Field::Spared, spared as i64);
        self.set(Field::Trouble, trouble as i64);
    }

    pub fn has_struck(&self) -> bool {
        let mut value = [0; 8];
        self.control.read_exact_at(&mut value, 8 * Field::HasStruck as u64).unwrap();
        value != [0; 8]
    }

    pub fn mend(&self) {
        self.set(Field::Trouble, 0);
    }

    /// Running processes see it at once. The monotonic clock stays as it is.
    pub fn set_clock(&self, offset_s: i64) {
        self.set(Field::ClockOffset, offset_s);
    }

    fn set(&self, field: Field, value: i64) {
        self.control.write_all_at(&value.to_ne_bytes(), 8 * field as u64).unwrap();
    }
}
