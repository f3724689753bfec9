//! Tables across jobs, comparisons with a baseline, and plots.

mod across_jobs;
mod against;
mod plots;
mod tables;

use crate::support::*;

/// Runs a plan whose file is outside its code, so that all jobs have the same snapshot.
fn finish(pool: &Sandbox, units: &str, exit: i32) {
    pool.write("code/empty", "");
    pool.submit(&format!("code: code\nunits:\n{units}"));
    pool.wait(exit);
}

/// Runs a program that `tests/run -- --ignored` installs.
fn installed(pool: &Sandbox, program: &str, arguments: &[&str]) -> Ran {
    let mut command = pool.program(program);
    assert!(
        pool.program(program).arg("--help").output().is_ok(),
        "{program} is missing: `tests/run -- --ignored` installs it"
    );
    Ran::of(command.args(arguments)).exits(0)
}
