//! Builds the stand-in in `nvml.c`, and gives a sandbox GPUs through it.

use std::fs;
use std::process::Command;

use crate::support::{ROOT, Ran, Sandbox};

/// `mib=N; . ./use.sh` makes the calling shell use that much of its first GPU.
const USE: &str =
    "echo ${CUDA_VISIBLE_DEVICES%%,*} $mib > $FAKE_NVML/new$$; mv $FAKE_NVML/new$$ $FAKE_NVML/procs/$$";

/// `cards` is the stand-in's file of that name.
pub fn with_cards(cards: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    let folder = sandbox.path("nvml");
    fs::create_dir_all(folder.join("procs")).unwrap();
    fs::write(folder.join("cards"), cards).unwrap();
    let mut build = Command::new("cc");
    build
        .args(["-shared", "-fPIC", "-Wall", "-Wextra", "-Werror", "-o"])
        .arg(folder.join("libnvidia-ml.so.1"));
    Ran::of(build.arg(format!("{ROOT}/tests/e2e/nvml.c"))).exits(0);
    sandbox.write("use.sh", USE);
    let uuids: Vec<&str> = cards
        .lines()
        .filter_map(|line| line.split_whitespace().next())
        .filter(|uuid| uuid.starts_with("GPU"))
        .collect();
    sandbox
        .with("LD_LIBRARY_PATH", &folder)
        .with("FAKE_NVML", &folder)
        .with("CUDA_VISIBLE_DEVICES", uuids.join(","))
        .with("MUSTER_SLOTS", "8")
}
