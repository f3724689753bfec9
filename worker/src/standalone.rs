//! Runs one command outside any pool, under a keeper, and reads its metrics as for a unit. None of
//! its processes outlives the caller.

use std::io;
use std::path::Path;
use std::time::Duration;

use muster_proto::receipt::Metrics;
use muster_proto::{limits, log};

use crate::attempt::{add_captured, read_metrics};
use crate::keeper::{Keeper, KeeperMessage, Keepers, Order, Run, metrics};

/// The result of a command that [`run`] has run.
pub struct RunResult {
    /// The exit code. Absent if the command did not start, or was killed by a signal.
    pub exit_code: Option<i32>,
    /// What went wrong, if the command could not start, was stopped, or met a fault of the machine.
    pub error: Option<String>,
    /// How long the command ran, in milliseconds.
    pub duration_ms: u64,
    /// The metrics that the command printed or wrote to `metrics.json`.
    pub metrics: Metrics,
    /// The command's standard output and standard error.
    pub log: Vec<u8>,
}

/// Runs `argv` in `folder`, and waits until none of its processes is left. `out` becomes its
/// `$MUSTER_OUT`. `watch` is called about five times a second with the new output, which may be
/// empty, and stops the command by returning false.
pub fn run(
    argv: &[String],
    folder: &Path,
    out: &Path,
    mut env: Vec<(String, String)>,
    mut watch: impl FnMut(&[u8]) -> bool,
) -> io::Result<RunResult> {
    let scratch = tempfile::tempdir()?;
    let log_folder = scratch.path().join("log");
    let metrics_file = out.join("metrics.json");
    let written = || {
        metrics_file
            .metadata()
            .and_then(|found| found.modified())
            .ok()
    };
    env.extend(
        [
            ("MUSTER_OUT", &*out.to_string_lossy()),
            ("PWD", &folder.to_string_lossy()),
            ("PYTHONUNBUFFERED", "1"),
        ]
        .map(|(name, value)| (name.to_owned(), value.to_owned())),
    );
    let written_before = written();
    let run = Run {
        argv: argv.to_vec(),
        folder: folder.to_owned(),
        env,
        grace_ms: limits::GRACE_MS,
        log: log_folder.clone(),
        metrics: Some(metrics::Settings {
            series: scratch.path().join("series"),
            ..Default::default()
        }),
        ..Run::default()
    };
    let mut keeper = Keepers::new(scratch.path()).spawn()?;
    let mut shown = 0;
    keeper.set_read_timeout(Duration::from_millis(200))?;
    Keeper::order(&keeper.socket, &Order::Run(Box::new(run)))?;
    let mut ended = loop {
        let message = keeper.next_message()?;
        let (offset, bytes) = log::read(&log_folder, shown, usize::MAX)?;
        shown = offset + bytes.len() as u64;
        if !watch(&bytes) {
            Keeper::order(&keeper.socket, &Order::Stop)?;
        }
        if let Some(KeeperMessage::Ended(ended)) = message {
            break ended;
        }
    };
    while let Some((offset, bytes)) =
        Some(log::read(&log_folder, shown, usize::MAX)?).filter(|(_, bytes)| !bytes.is_empty())
    {
        shown = offset + bytes.len() as u64;
        watch(&bytes);
    }
    let unread = (written() > written_before)
        .then(|| read_metrics(&metrics_file, &mut ended.metrics).err())
        .flatten();
    unread
        .into_iter()
        .for_each(|why| _ = watch(format!("[muster: {why}]\n").as_bytes()));
    add_captured(&mut ended.metrics, std::mem::take(&mut ended.captured));
    let mut whole = Vec::new();
    log::join(&log_folder, &mut whole)?;
    let error = ended
        .not_started
        .or(ended.fault)
        .or(ended.stopped.map(|_| "it was stopped".to_owned()));
    Ok(RunResult {
        exit_code: ended.exit_code,
        error,
        duration_ms: ended.duration_ms,
        metrics: ended.metrics,
        log: whole,
    })
}
