//! Runs one command outside any pool, under a keeper, and reads its metrics as for a unit. None of
//! its processes outlives the caller.

use std::io;
use std::path::Path;
use std::time::{Duration, SystemTime};

use muster_proto::receipt::Metrics;
use muster_proto::{limits, log};

use crate::attempt::{add_captured, read_metrics};
use crate::keeper::{Ended, Keeper, KeeperMessage, Keepers, Order, Run, metrics};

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
    let modified_before = modified(&metrics_file);
    env.push(("MUSTER_OUT".into(), out.to_string_lossy().into()));
    env.push(("PWD".into(), folder.to_string_lossy().into()));
    env.push(("PYTHONUNBUFFERED".into(), "1".into()));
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
    let mut ended = run_on_keeper(run, scratch.path(), &mut watch)?;
    if modified(&metrics_file) > modified_before
        && let Err(why) = read_metrics(&metrics_file, &mut ended.metrics)
    {
        watch(format!("[muster: {why}]\n").as_bytes());
    }
    add_captured(&mut ended.metrics, ended.captured);
    let mut whole_log = Vec::new();
    log::join(&log_folder, &mut whole_log)?;
    let was_stopped = ended.stopped.map(|_| "it was stopped".to_owned());
    Ok(RunResult {
        exit_code: ended.exit_code,
        error: ended.not_started.or(ended.fault).or(was_stopped),
        duration_ms: ended.duration_ms,
        metrics: ended.metrics,
        log: whole_log,
    })
}

fn modified(file: &Path) -> Option<SystemTime> {
    file.metadata().ok()?.modified().ok()
}

/// Starts a keeper for `run`, and passes all of the command's output to `watch`.
fn run_on_keeper(
    run: Run,
    home: &Path,
    watch: &mut impl FnMut(&[u8]) -> bool,
) -> io::Result<Box<Ended>> {
    let log_folder = run.log.clone();
    let mut shown = 0;
    let mut read_new_output = || -> io::Result<Vec<u8>> {
        let (offset, bytes) = log::read(&log_folder, shown, usize::MAX)?;
        shown = offset + bytes.len() as u64;
        Ok(bytes)
    };
    let mut keeper = Keepers::new(home).spawn()?;
    keeper.set_read_timeout(Duration::from_millis(200))?;
    Keeper::order(&keeper.socket, &Order::Run(Box::new(run)))?;
    let ended = loop {
        let message = keeper.next_message()?;
        if !watch(&read_new_output()?) {
            Keeper::order(&keeper.socket, &Order::Stop)?;
        }
        if let Some(KeeperMessage::Ended(ended)) = message {
            break ended;
        }
    };
    loop {
        let output = read_new_output()?;
        if output.is_empty() {
            return Ok(ended);
        }
        watch(&output);
    }
}
