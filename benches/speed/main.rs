//! Benchmarks muster against a baseline that is measured in the same run, and against HyperQueue if `hq` is on
//! PATH.
//!
//! `cargo bench --bench speed -- chain submit` runs only the benchmarks named `chain` and `submit`.
//! With `SYNC_MS=5` they run as on a disk whose sync takes 5 ms.
#![allow(clippy::unwrap_used)]

mod delay_line;
mod dispatch;
mod fake_workers;
mod files;
mod large_files;
mod listening;
mod measure;
mod overhead;
mod peer;
mod scale;
mod slow_disk;
#[path = "../../tests/support/mod.rs"]
mod support;
mod workers;

const ROWS: &[(&str, fn())] = &[
    ("dispatch", dispatch::dispatch),
    ("chain", dispatch::chain),
    ("submit", overhead::submit),
    ("snapshot", overhead::snapshot),
    ("cold", overhead::cold),
    ("input", files::input),
    ("get", files::get),
    ("listening", listening::listening),
    ("artifact", large_files::artifact),
    ("distant", large_files::distant),
    ("cells", scale::cells),
    ("restart", scale::restart),
    ("workers", workers::restarts),
    ("per_worker", workers::per_worker),
];

fn main() {
    let wanted: Vec<String> = std::env::args()
        .skip(1)
        .filter(|word| !word.starts_with('-'))
        .collect();
    let names = Vec::from_iter(ROWS.iter().map(|(name, _)| *name));
    assert!(
        wanted.iter().all(|word| names.contains(&&word[..])),
        "the rows are {names:?}"
    );
    let cores = std::thread::available_parallelism().unwrap();
    let peer = peer::version().unwrap_or("no `hq` on PATH".to_owned());
    println!(
        "{cores} cores; the disk syncs in {:.2} ms; {peer}",
        measure::sync_millis()
    );
    for (name, row) in ROWS
        .iter()
        .filter(|(name, _)| wanted.is_empty() || wanted.iter().any(|it| it == name))
    {
        print!("\n{name}: ");
        row();
    }
}
