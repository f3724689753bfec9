//! Runs the tests of the Python package, which are in `python/tests`, against this build of the binary.

use std::path::Path;
use std::process::Command;

use crate::support::{ROOT, Ran};

/// The interpreter of an environment that `tests/run` makes in `target`.
fn python(environment: &str) -> String {
    let path = format!("{ROOT}/target/{environment}/bin/python");
    assert!(
        Path::new(&path).exists(),
        "{path} is missing: run tests/run, which installs it"
    );
    path
}

fn pytest(environment: &str) -> Command {
    let mut command = Command::new(python(environment));
    command
        .args(["-m", "pytest", "--quiet", "--tb=short"])
        .current_dir(format!("{ROOT}/python"))
        .env("MUSTER_BINARY", env!("CARGO_BIN_EXE_muster"));
    command
}

#[track_caller]
fn assert_passes(command: &mut Command) {
    let ran = Ran::of(command);
    assert_eq!(ran.code, 0, "{}{}", ran.out, ran.err);
}

#[test]
fn the_package_works() {
    assert_passes(pytest("python").args(["-m", "not slow"]));
}

#[test]
#[ignore = "needs two more Pythons, and takes minutes"]
fn the_package_works_on_the_oldest_python() {
    assert_passes(pytest("python-oldest").env("OTHER_PYTHON", python("python-newest")));
}

#[test]
#[ignore = "needs two more Pythons, and takes minutes"]
fn the_package_works_on_the_newest_python() {
    assert_passes(pytest("python-newest").env("OTHER_PYTHON", python("python-oldest")));
}
