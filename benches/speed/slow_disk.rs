//! Runs the benchmarks as on a disk whose sync takes `SYNC_MS` milliseconds, by preloading `slow_disk.c` into muster.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use crate::support::{ROOT, Ran, Sandbox};

static LIBRARY: LazyLock<Option<PathBuf>> = LazyLock::new(|| {
    let microseconds = sync_time()?.as_micros();
    let library = Path::new(env!("CARGO_TARGET_TMPDIR")).join("slow_disk.so");
    let mut compiler = Command::new("cc");
    compiler
        .args(["-O2", "-shared", "-fPIC", "-o"])
        .arg(&library)
        .arg(format!("-DSYNC_MICROSECONDS={microseconds}"))
        .arg(Path::new(ROOT).join("benches/speed/slow_disk.c"));
    Ran::of(&mut compiler).exits(0);
    Some(library)
});

/// Returns how long a sync is to take, if the disk is slowed.
pub fn sync_time() -> Option<Duration> {
    let millis = std::env::var("SYNC_MS").ok()?.parse();
    Some(Duration::from_millis(
        millis.expect("SYNC_MS is a whole number of milliseconds"),
    ))
}

/// Slows the syncs of the programs that `sandbox` starts, if `SYNC_MS` asks for that.
pub fn apply(sandbox: Sandbox) -> Sandbox {
    match &*LIBRARY {
        Some(library) => sandbox.with("LD_PRELOAD", library),
        None => sandbox,
    }
}

/// Syncs a file of the benchmark's own as slowly as those programs do.
pub fn sync(file: &File) {
    let started = Instant::now();
    file.sync_data().unwrap();
    if let Some(time) = sync_time() {
        std::thread::sleep(time.saturating_sub(started.elapsed()));
    }
}
