//! A test helper that builds the fake NVML library in `nvml.c`, and uses it to give a test's sandbox simulated
//! GPUs.

use std::fs;
use std::process::Command;

use crate::support::{ROOT, Ran, Sandbox};

/// `mib=N; . ./use.sh` makes the calling shell use that much of its first GPU. `load` and `list` are optional.
const USE: &str = "echo ${CUDA_VISIBLE_DEVICES%%,*} $mib ${load:-80} $list > $FAKE_NVML/new$$; mv $FAKE_NVML/new$$ $FAKE_NVML/procs/$$";

/// `cards` is the stand-in's file of that name.
pub fn with_cards(cards: &str) -> Sandbox {
    with_driver(cards, &[])
}

/// The same, with these flags for the compiler of the stand-in.
pub fn with_driver(cards: &str, flags: &[&str]) -> Sandbox {
    add_driver(Sandbox::new(), cards, flags)
}

/// The same, in a sandbox that is there already.
pub fn add_driver(sandbox: Sandbox, cards: &str, flags: &[&str]) -> Sandbox {
    let folder = sandbox.path("nvml");
    fs::create_dir_all(folder.join("procs")).unwrap();
    fs::write(folder.join("cards"), cards).unwrap();
    let mut build = Command::new("cc");
    build
        .args(flags)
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

impl Sandbox {
    /// Creates one of the files that change how the stand-in behaves.
    pub fn set_driver_flag(&self, name: &str) {
        fs::write(self.path("nvml").join(name), "").unwrap();
    }

    pub fn clear_driver_flag(&self, name: &str) {
        fs::remove_file(self.path("nvml").join(name)).unwrap();
    }

    /// Makes the test's own process use a card. `usage` is a line of the stand-in's `procs`.
    pub fn set_outsider(&self, usage: &str) {
        fs::write(self.path("nvml/outsider"), usage).unwrap();
        fs::rename(
            self.path("nvml/outsider"),
            self.path(&format!("nvml/procs/{}", std::process::id())),
        )
        .unwrap();
    }
}
