//! Where payloads come from: files, and standard input.

use std::{
    fmt,
    fs::File,
    io::{self, IsTerminal},
    os::fd::AsFd,
    path::{Path, PathBuf},
    pin::Pin,
    sync::Arc,
    task::{Context as Task, Poll, ready},
};

use futures_util::{
    FutureExt,
    future::{Fuse, LocalBoxFuture},
};
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    io::retry_on_intr,
};
use tokio::{
    io::{AsyncRead, ReadBuf},
    task::{JoinHandle, coop, spawn_blocking},
};
use veilbus_envelope::{Context, Result, error};
use veilbus_home::files::unreadable;

use crate::signals;

pub enum Source {
    Stdin,
    File(PathBuf),
}

pub type Input = Box<dyn AsyncRead + Unpin>;

impl Source {
    pub fn check(path: &Path) -> Result<Self> {
        if path.as_os_str() == "-" {
            return Ok(Self::Stdin);
        }
        let failed = |cause| unreadable(path, cause);
        let metadata = path.metadata().map_err(failed)?;
        if metadata.is_dir() {
            return Err(error!(Invalid, "{} is a folder", path.display())
                .with_hint("give `--file` for each file in it, or publish an archive of it"));
        }
        // Opening a pipe twice would lose what is in it.
        if metadata.is_file() {
            File::open(path).map_err(failed)?;
        }
        Ok(Self::File(path.to_owned()))
    }

    /// Returns the source's bytes, and their number if that is known.
    pub async fn open(&self) -> Result<(Input, Option<u64>)> {
        let Self::File(path) = self else {
            let stdin =
                io::stdin().as_fd().try_clone_to_owned().context(format_args!("cannot read {self}"))?;
            return Ok((Direct::input(stdin.into()), None));
        };
        let file = tokio::fs::File::open(path).await.context(format_args!("cannot read {self}"))?;
        let size = match file.metadata().await {
            Ok(metadata) if metadata.is_file() => Some(metadata.len()),
            _ => None,
        };
        Ok((Direct::input(file.into_std().await), size))
    }

    pub fn file_name(&self) -> Option<String> {
        let Self::File(path) = self else { return None };
        path.file_name().map(|name| name.to_string_lossy().into_owned())
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Stdin => f.write_str("standard input"),
            Self::File(path) => path.display().fmt(f),
        }
    }
}

/// Input that fails once a signal has come, so that what was read before can still be stored.
pub struct UntilSignal<R> {
    input: R,
    signal: Fuse<LocalBoxFuture<'static, ()>>,
    /// Whether a read is under way, which may have taken bytes from a pipe already.
    is_reading: bool,
}

impl<R> UntilSignal<R> {
    pub fn new(input: R) -> Self {
        Self { input, signal: signals::stopped().boxed_local().fuse(), is_reading: false }
    }
}

impl<R: AsyncRead + Unpin> AsyncRead for UntilSignal<R> {
    fn poll_read(mut self: Pin<&mut Self>, task: &mut Task, out: &mut ReadBuf) -> Poll<io::Result<()>> {
        let stopped = || Poll::Ready(Err(io::Error::other("a signal has stopped the command")));
        if signals::has_come() && !self.is_reading {
            return stopped();
        }
        // This only has the task woken by a signal.
        _ = self.signal.poll_unpin(task);
        let before = out.filled().len();
        let read = Pin::new(&mut self.input).poll_read(task, out);
        self.is_reading = read.is_pending();
        // Ctrl-C also ends the program that writes the input, and that end must not pass for the message's.
        if signals::has_come() && out.filled().len() == before { stopped() } else { read }
    }
}

/// A file or a pipe that is read on the command's own thread, which has nothing else to do. Tokio's files would cost a
/// copy and two changes of thread for each read. Only a long wait for input goes to another thread.
struct Direct {
    file: Arc<File>,
    wait: Option<JoinHandle<io::Result<bool>>>,
}

impl Direct {
    /// How long the command's thread waits for a pipe's writer, which is usually about to write more.
    const PATIENCE: Timespec = Timespec { tv_sec: 0, tv_nsec: 1_000_000 };

    /// A terminal is left to Tokio, since `poll` cannot watch one on every system.
    fn input(file: File) -> Input {
        if file.is_terminal() {
            return Box::new(tokio::fs::File::from_std(file));
        }
        Box::new(Self { file: Arc::new(file), wait: None })
    }
}

impl AsyncRead for Direct {
    fn poll_read(mut self: Pin<&mut Self>, task: &mut Task, out: &mut ReadBuf) -> Poll<io::Result<()>> {
        // A file is always ready, and the task must still give way to a signal at times.
        ready!(coop::poll_proceed(task)).made_progress();
        if self.wait.is_none() && !await_input(&self.file, Some(&Self::PATIENCE))? {
            let file = self.file.clone();
            self.wait = Some(spawn_blocking(move || await_input(&file, None)));
        }
        if let Some(wait) = &mut self.wait {
            let waited = ready!(wait.poll_unpin(task));
            self.wait = None;
            waited??;
        }
        let length = retry_on_intr(|| rustix::io::read(&self.file, out.initialize_unfilled()))?;
        out.advance(length);
        Poll::Ready(Ok(()))
    }
}

/// Returns whether a read would return at once, which it waits for up to `limit`.
fn await_input(file: &File, limit: Option<&Timespec>) -> io::Result<bool> {
    let mut watched = [PollFd::new(file, PollFlags::IN)];
    Ok(retry_on_intr(|| poll(&mut watched, limit))? > 0)
}
