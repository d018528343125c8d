//! A real file system that is small enough to fill: a tmpfs, in a mount namespace of the test's own.

use std::{
    any::type_name_of_val,
    env,
    fs::{self, File},
    io::{ErrorKind, Write},
    path::PathBuf,
    process::Command,
};

use veilbus_testkit::Zone;

const IN_NAMESPACE: &str = "VEILBUS_TEST_IN_NAMESPACE";
const OTHER_FILE: &str = "other-programs-file";

/// Runs the calling test again in a process that may mount. `body` must be a closure that is written in that test.
pub fn with_mounts(body: impl FnOnce()) {
    if env::var_os(IN_NAMESPACE).is_some() {
        return body();
    }
    let path = type_name_of_val(&body).strip_suffix("::{{closure}}").unwrap();
    let (_crate, test) = path.split_once("::").unwrap();
    let mut command = Command::new("unshare");
    command.args(["--map-root-user", "--mount"]).arg(env::current_exe().unwrap()).args(["--exact", test]);
    let run = command.env(IN_NAMESPACE, "1").output().unwrap();
    let report = String::from_utf8_lossy(&[run.stdout, run.stderr].concat()).into_owned();
    assert!(run.status.success() && report.contains("1 passed"), "{report}");
}

/// The disk of one home. Drop it before the zone.
pub struct SmallDisk(PathBuf);

impl SmallDisk {
    /// Moves `home`, in which nothing may be running, to a disk of that size.
    pub fn under(zone: &Zone, home: &str, megabytes: u64) -> Self {
        let path = zone.path(home);
        let before = path.with_extension("before");
        fs::rename(&path, &before).unwrap();
        fs::create_dir(&path).unwrap();
        let options = format!("size={},mode=700", megabytes * 1_000_000);
        run(Command::new("mount").args(["-t", "tmpfs", "-o", &options, "tmpfs"]).arg(&path));
        run(Command::new("cp").arg("-a").arg(before.join(".")).arg(&path));
        fs::remove_dir_all(before).unwrap();
        Self(path)
    }

    pub fn free_bytes(&self) -> u64 {
        let disk = rustix::fs::statvfs(&self.0).unwrap();
        disk.f_bavail * disk.f_frsize
    }

    /// Takes every byte that is left, as another program might.
    pub fn fill(&self) {
        let mut file = self.other_file();
        let refusal = loop {
            if let Err(refusal) = file.write_all(&[1; 1 << 16]) {
                break refusal;
            }
        };
        assert_eq!(refusal.kind(), ErrorKind::StorageFull);
    }

    /// Takes all but about `free_bytes`.
    pub fn leave(&self, free_bytes: u64) {
        self.other_file().write_all(&vec![1; (self.free_bytes() - free_bytes) as usize]).unwrap();
    }

    /// Gives back what [`Self::fill`] and [`Self::leave`] took.
    pub fn empty(&self) {
        fs::remove_file(self.0.join(OTHER_FILE)).unwrap();
    }

    fn other_file(&self) -> File {
        File::options().create(true).append(true).open(self.0.join(OTHER_FILE)).unwrap()
    }
}

impl Drop for SmallDisk {
    fn drop(&mut self) {
        drop(Command::new("umount").arg("--lazy").arg(&self.0).status());
    }
}

fn run(command: &mut Command) {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}
