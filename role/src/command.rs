//! Runs an agent that is given as a command line. The prompt is written to the command's standard
//! input, and the command's output is copied to the unit's log.

use std::io::{self, Read, Write};
use std::path::Path;
use std::process::{self, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use muster_proto::limits::ANSWER_BYTES;
use muster_proto::plan::{Command, Params, template};
use muster_proto::role::ANSWER_FILE;
use muster_proto::text;

use crate::meter::Meter;
use crate::transcript::Transcript;
use crate::{AgentRun, Reply, Result, log};

/// How many more parts of its output are read once the command has ended.
const PARTS_AFTER_EXIT: u32 = 64;
const POLL_INTERVAL: Duration = Duration::from_millis(200);

/// Passes `output` on to the unit's log and to `parts`, until it ends or nobody takes the parts.
fn tee(mut output: impl Read, parts: &mpsc::SyncSender<Vec<u8>>) {
    let mut buffer = vec![0; 1 << 16];
    while let Ok(length @ 1..) = output.read(&mut buffer) {
        let part = &buffer[..length];
        io::stdout()
            .write_all(part)
            .and_then(|()| io::stdout().flush())
            .ok();
        if parts.send(part.to_vec()).is_err() {
            return;
        }
    }
}

/// Gives the child its prompt, and reads what it prints.
/// A process that it left behind may keep the pipe open, and is not waited for.
fn exchange(
    child: &mut process::Child,
    prompt: String,
    meter: &mut Meter,
) -> io::Result<Transcript> {
    let (sender, parts) = mpsc::sync_channel(16);
    if let Some(mut stdin) = child.stdin.take() {
        std::thread::spawn(move || stdin.write_all(prompt.as_bytes()));
    }
    if let Some(stdout) = child.stdout.take() {
        std::thread::spawn(move || tee(stdout, &sender));
    }
    let mut transcript = Transcript::default();
    let mut parts_after_exit = 0;
    while parts_after_exit < PARTS_AFTER_EXIT {
        let has_ended = child.try_wait()?.is_some();
        match parts.recv_timeout(POLL_INTERVAL) {
            Ok(part) => meter.add_all(transcript.read(&part)),
            Err(mpsc::RecvTimeoutError::Timeout) if !has_ended => {}
            Err(_) => break,
        }
        if has_ended {
            parts_after_exit += 1;
        }
    }
    meter.add_all(transcript.finish());
    Ok(transcript)
}

fn read_answer_file(file: &Path) -> io::Result<Reply> {
    let mut written = Vec::new();
    std::fs::File::open(file)?
        .take(2 * ANSWER_BYTES as u64)
        .read_to_end(&mut written)?;
    let json = written
        .strip_prefix("\u{feff}".as_bytes())
        .unwrap_or(&written);
    Ok(match serde_json::from_slice(json) {
        Ok(answer) => Reply::Given(Some(answer)),
        Err(error) => Reply::Malformed(format!("{ANSWER_FILE} is not JSON ({error})")),
    })
}

impl AgentRun {
    /// Runs the agent's command. Its answer is the file that it wrote, or else the last JSON object that it printed.
    pub(crate) fn ask_command(&mut self, run: &Command, prompt: &str) -> Result<Reply> {
        let mut child = self.spawn(run)?;
        let transcript = exchange(&mut child, prompt.to_owned(), &mut self.meter)?;
        let status = child.wait()?;
        if !status.success() {
            let hint = match status.code() {
                Some(126) => "; its script is not executable",
                Some(127) => "; a program that it names is not on this worker",
                _ => "",
            };
            let command = text::clip(&run.to_string(), 80);
            let cause = transcript
                .error
                .map(|error| format!(": {}", text::clip(&error, 400)))
                .unwrap_or_default();
            return Err(format!("`{command}` ended with {status}{hint}{cause}").into());
        }
        let file = self.out.join(ANSWER_FILE);
        if file.is_file() {
            Ok(read_answer_file(&file)?)
        } else {
            Ok(Reply::Given(transcript.answer()))
        }
    }

    fn spawn(&self, run: &Command) -> Result<process::Child> {
        let assignment = &self.assignment;
        let argv = template::render(run, &Params::new())?.argv;
        let (program, arguments) = argv
            .split_first()
            .ok_or("its command is empty".to_owned())?;
        let mut command = process::Command::new(program);
        command
            .args(arguments)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .env("MUSTER_ROLE", assignment.task.role())
            .env("MUSTER_TASK", assignment.task.as_str())
            .env("MUSTER_STAGE", &assignment.stage)
            .env("MUSTER_CYCLE", assignment.cycle.to_string());
        if let Some(model) = assignment.agent.model() {
            command.env("MUSTER_MODEL", model);
        }
        if let Some(effort) = &assignment.effort {
            command.env("MUSTER_EFFORT", effort);
        }
        if assignment.task.has_memory() {
            command.env("MUSTER_MEMORY", &self.memory);
        }
        if assignment.task.is_of_campaign() {
            command.env("MUSTER_CONTEXT", &self.context);
        }
        command
            .spawn()
            .map_err(|error| format!("cannot start `{program}`: {error}").into())
    }
}

/// Runs a task's `validation_command`, which must succeed.
pub fn validate(script: &str) -> Result<()> {
    log(format!("validating with: {script}"));
    let status = process::Command::new("sh")
        .args(["-c", script])
        .stdin(Stdio::null())
        .status()?;
    if !status.success() {
        return Err(format!("its validation_command ended with {status}").into());
    }
    Ok(())
}
