//! A role that is a command line.

use std::io::{self, Read, Write};
use std::process::{self, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use muster_proto::limits::ANSWER_BYTES;
use muster_proto::plan::{Command, Params, template};
use muster_proto::role::{ANSWER_FILE, last_object};
use muster_proto::text;
use serde_json::Value;

use super::{AgentRun, Result};

/// Passes `output` on to the log, and to `parts`.
fn tee(mut output: impl Read, parts: &mpsc::SyncSender<Vec<u8>>) -> Option<()> {
    let mut buffer = vec![0; 1 << 16];
    loop {
        let length = output.read(&mut buffer).ok().filter(|length| *length > 0)?;
        io::stdout()
            .write_all(&buffer[..length])
            .and_then(|()| io::stdout().flush())
            .ok();
        parts.send(buffer[..length].to_vec()).ok()?;
    }
}

/// The end of what it printed. A process that it left behind may keep the pipe open, and is not waited for.
fn converse(
    mut child: process::Child,
    prompt: String,
) -> io::Result<(process::ExitStatus, Vec<u8>)> {
    let stdin = child.stdin.take();
    let stdout = child.stdout.take();
    let (sender, parts) = mpsc::sync_channel(16);
    std::thread::spawn(move || stdin.map(|mut stdin| stdin.write_all(prompt.as_bytes())));
    std::thread::spawn(move || tee(stdout?, &sender));
    let mut printed = Vec::new();
    let mut late_parts = 0;
    while late_parts < 64 {
        let has_ended = child.try_wait()?.is_some();
        match parts.recv_timeout(Duration::from_millis(200)) {
            Ok(part) => printed.extend(part),
            Err(mpsc::RecvTimeoutError::Timeout) if !has_ended => {}
            Err(_) => break,
        }
        late_parts += u32::from(has_ended);
        if printed.len() > 4 * ANSWER_BYTES {
            printed.drain(..printed.len() - 2 * ANSWER_BYTES);
        }
    }
    Ok((child.wait()?, printed))
}

/// `claude -p --output-format json` prints its reply inside an object of its own.
fn unwrap(said: Value) -> Option<Value> {
    match said["type"] == "result" {
        true => said
            .get("structured_output")
            .cloned()
            .or_else(|| last_object(said["result"].as_str()?.as_bytes())),
        false => Some(said),
    }
}

impl AgentRun {
    /// The inner error is a reason to ask again.
    pub(super) fn ask_command(
        &self,
        run: &Command,
        prompt: &str,
    ) -> Result<Result<Option<Value>, String>> {
        let it = &self.assignment;
        let argv = template::render(run, &Params::new())?.argv;
        let (program, arguments) = argv
            .split_first()
            .ok_or("its command is empty".to_owned())?;
        let mut command = process::Command::new(program);
        command
            .args(arguments)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped());
        command.envs([
            ("MUSTER_ROLE", it.task.role()),
            ("MUSTER_TASK", it.task.as_str()),
            ("MUSTER_STAGE", &it.stage),
            ("MUSTER_CYCLE", &it.cycle.to_string()),
        ]);
        command
            .envs(it.agent.model().map(|model| ("MUSTER_MODEL", model)))
            .envs(it.effort.iter().map(|effort| ("MUSTER_EFFORT", effort)));
        command.envs(
            it.task
                .has_memory()
                .then_some(("MUSTER_MEMORY", &self.memory)),
        );
        let child = command
            .spawn()
            .map_err(|error| format!("cannot start `{program}`: {error}"))?;
        let (status, printed) = converse(child, prompt.to_owned())?;
        if !status.success() {
            let hint = match status.code() {
                Some(126) => "; its script is not executable",
                Some(127) => "; a program that it names is not on this worker",
                _ => "",
            };
            return Err(format!(
                "`{}` ended with {status}{hint}",
                text::clip(&run.to_string(), 80)
            )
            .into());
        }
        let file = self.out.join(ANSWER_FILE);
        let mut written = Vec::new();
        if !file.is_file() {
            return Ok(Ok(last_object(&printed).and_then(unwrap)));
        }
        std::fs::File::open(file)?
            .take(2 * ANSWER_BYTES as u64)
            .read_to_end(&mut written)?;
        let read = serde_json::from_slice(
            written
                .strip_prefix("\u{feff}".as_bytes())
                .unwrap_or(&written),
        );
        Ok(read
            .map(Some)
            .map_err(|error| format!("{ANSWER_FILE} is not JSON ({error})")))
    }
}

pub fn validate(script: &str) -> Result<()> {
    tell!("muster: validating with: {script}");
    match process::Command::new("sh")
        .args(["-c", script])
        .stdin(Stdio::null())
        .status()?
    {
        status if status.success() => Ok(()),
        status => Err(format!("its validation_command ended with {status}").into()),
    }
}
