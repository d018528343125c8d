//! A file that the user has named as a command's output.

use std::{
    fs::File,
    io::{self, Write},
    path::{Path, PathBuf},
};

use veilbus_envelope::{Context, Result, error};

use crate::files::{Draft, belongs_to_home};

/// Whether a file is an earlier output of the same kind.
pub type IsEarlier = fn(File) -> bool;

/// An output that appears whole and durable, or not at all, and destroys nothing of another kind. Its name is
/// checked when it is created, so that a command can fail before it changes anything, and again when it is finished.
pub struct Outfile {
    draft: Draft,
    path: PathBuf,
    is_earlier: Option<IsEarlier>,
}

impl Outfile {
    /// An output that replaces nothing.
    pub fn new(path: &Path, mode: u32) -> Result<Self> {
        Self::create(path, mode, None)
    }

    /// An output that may replace an earlier one, or an empty file such as `mktemp` makes.
    pub fn replacing(path: &Path, mode: u32, is_earlier: IsEarlier) -> Result<Self> {
        Self::create(path, mode, Some(is_earlier))
    }

    fn create(path: &Path, mode: u32, is_earlier: Option<IsEarlier>) -> Result<Self> {
        check(path, is_earlier)?;
        Ok(Self { draft: Draft::beside(path, mode)?, path: path.to_owned(), is_earlier })
    }

    /// The temporary name, for a writer that opens the file by itself.
    pub fn draft_path(&self) -> &Path {
        self.draft.path()
    }

    /// Writes `bytes`, and finishes.
    pub fn finish_with(mut self, bytes: &[u8]) -> Result<()> {
        self.write_all(bytes).context(format_args!("cannot write {}", self.path.display()))?;
        self.finish()
    }

    /// Makes the file durable under its name.
    pub fn finish(self) -> Result<()> {
        check(&self.path, self.is_earlier)?;
        self.draft.replace(&self.path)
    }
}

impl Write for Outfile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.draft.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.draft.flush()
    }
}

fn check(path: &Path, is_earlier: Option<IsEarlier>) -> Result<()> {
    let refusal = |reason| error!(Failed, "{} {reason}", path.display()).with_hint("choose another name");
    if belongs_to_home(path) {
        return Err(refusal("is one of a home's own files, and is not overwritten"));
    }
    let present = match path.symlink_metadata() {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(()),
        present => present.context(format_args!("cannot write {}", path.display()))?,
    };
    let Some(is_earlier) = is_earlier else { return Err(refusal("exists, and is not overwritten")) };
    if !present.is_file() {
        return Err(refusal("is a folder, a link or a device, and is not overwritten"));
    }
    if present.len() > 0
        && !is_earlier(File::open(path).context(format_args!("cannot read {}", path.display()))?)
    {
        return Err(refusal("holds something other than this command's output, and is not overwritten"));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::files::PUBLIC_MODE;

    #[test]
    fn a_file_that_appears_while_the_output_is_written_is_kept() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("out");
        let outfile = Outfile::replacing(&path, PUBLIC_MODE, |_| false).unwrap();
        fs::write(&path, "theirs").unwrap();
        assert!(outfile.finish_with(b"ours").is_err());
        assert_eq!(fs::read(&path).unwrap(), b"theirs");
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
    }
}
