//! Real NATS servers for a test, and a look into the streams there.

#[path = "../../src/bench/nats.rs"]
mod servers;

use std::{
    path::{Path, PathBuf},
    process::Command,
    sync::LazyLock,
};

use async_nats::jetstream::{self, stream::Stream};
use futures_util::TryStreamExt;
pub use servers::Servers;

use crate::harness::free_address;

pub static PROGRAM: LazyLock<PathBuf> = LazyLock::new(|| {
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../scripts/install-nats");
    let output = Command::new(script).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().trim().into()
});

/// `lines` go into the `jetstream` block of their configuration, and beside it.
pub fn start(count: usize, lines: [&str; 2]) -> Servers {
    Servers::start(&PROGRAM, &std::env::temp_dir(), count, lines, || Ok(free_address())).unwrap()
}

impl Servers {
    /// Runs `work` on the one zone's `journal` or `blobs`.
    pub fn with_stream<T>(&self, part: &str, work: impl AsyncFnOnce(jetstream::Context, Stream) -> T) -> T {
        tokio::runtime::Runtime::new().unwrap().block_on(async {
            let context = jetstream::new(async_nats::connect(self.url()).await.unwrap());
            let names: Vec<String> = context.stream_names().try_collect().await.unwrap();
            let stream = context.get_stream(names.iter().find(|name| name.ends_with(part)).unwrap()).await;
            work(context, stream.unwrap()).await
        })
    }

    pub fn state(&self, part: &str) -> jetstream::stream::State {
        self.with_stream(part, async |_, stream| stream.cached_info().state.clone())
    }

    pub fn delete_streams(&self) {
        for part in ["journal", "blobs"] {
            self.with_stream(part, async |context, stream| {
                context.delete_stream(&stream.cached_info().config.name).await.unwrap()
            });
        }
    }
}
