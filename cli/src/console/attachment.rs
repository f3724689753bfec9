//! What `shell` and `attach` share: waiting for an interactive unit to start, working in it, and saying how it ended.

use std::io;
use std::process::ExitCode;
use std::thread;
use std::time::{Duration, Instant};

use muster_client::Client;
use muster_client::channel::Channel;
use muster_client::log::Log;
use muster_proto::api::{Cancel, ChangeReply, StoredReceipt, UnitExplanation, UnitRow, UnitState};
use muster_proto::channel::{Exit, Opened, Target};
use muster_proto::receipt::{Outcome, Receipt};
use muster_proto::{Code, JobId, Refusal};
use signal_hook::consts::{SIGHUP, SIGWINCH};
use signal_hook::iterator::Signals;

use super::ports::Ports;
use super::{Ending, exit_code, exit_code_of_signal, terminal};
use crate::{CommandResult, show};

const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// A wait for a worker is explained once it has lasted this long.
const EXPLAIN_AFTER: Duration = Duration::from_secs(1);
/// How long the receipt of a cancelled unit is waited for. Its worker may be gone.
const CANCELLED_RECEIPT_WAIT: Duration = Duration::from_secs(60);

/// A user's connection to an interactive unit.
pub struct Attachment<'a> {
    pub client: &'a Client,
    pub job: JobId,
    pub unit: &'a str,
    pub ports: &'a Ports,
    /// Whether this process has submitted the unit, and so cancels it if it gives up.
    pub is_submitter: bool,
}

/// How the wait for a unit's command has ended.
enum Start {
    Opened(Opened),
    Signalled(i32),
    /// The unit has ended without being attached to.
    Missed,
}

/// What a user who waits has been told.
struct Waiting {
    explain_at: Option<Instant>,
    setup_shown: u64,
}

impl Attachment<'_> {
    /// Works in the unit until it ends or the user leaves, and returns the exit code for that.
    pub fn run(&self, mut signals: Signals) -> CommandResult {
        let Attachment {
            client, job, unit, ..
        } = *self;
        let channel = Channel::new(client, job, unit)?;
        let opened = match self.await_start(&channel, &mut signals)? {
            Start::Opened(opened) => opened,
            Start::Signalled(signal) => {
                return self.leave(self.is_submitter, exit_code_of_signal(signal));
            }
            Start::Missed => return self.report_end(),
        };
        if opened.is_terminal {
            let worker = show::or_empty(client.unit(job, unit)?.worker);
            errln!("{job}/{unit} runs on {worker}; Enter ~ d detaches");
        }
        if let Err(refusal) = self.ports.forward(client, job, unit, &opened.machine) {
            show::note(refusal);
        }
        match super::connect(channel, &opened, signals)? {
            Ending::Exited(_) => self.report_end(),
            Ending::Detached => self.leave(false, ExitCode::SUCCESS),
            Ending::Signalled(signal) => {
                // A program that ran a command and gave up will not come back for it.
                let cancels = self.is_submitter && !opened.is_terminal && signal != SIGHUP;
                self.leave(cancels, exit_code_of_signal(signal))
            }
            Ending::Lost(mut refusal) => {
                if client.unit(job, unit).is_ok_and(|row| !is_unfinished(&row)) {
                    return self.report_end();
                }
                refusal.remedy = format!(
                    "{}; `muster attach {job}{}` goes on",
                    refusal.remedy,
                    self.ports.flags()
                );
                Err(refusal.into())
            }
        }
    }

    fn await_start(&self, channel: &Channel, signals: &mut Signals) -> Result<Start, Refusal> {
        let mut waiting = Waiting {
            explain_at: Some(Instant::now() + EXPLAIN_AFTER),
            setup_shown: 0,
        };
        loop {
            if let Some(signal) = signals.pending().find(|signal| *signal != SIGWINCH) {
                return Ok(Start::Signalled(signal));
            }
            match self.try_to_open(channel, &mut waiting) {
                Ok(Some(start)) => return Ok(start),
                Err(refusal) if refusal.code != Code::Unavailable => return Err(refusal),
                Ok(None) | Err(_) => thread::sleep(POLL_INTERVAL),
            }
        }
    }

    /// Opens the channel if the unit's command runs, and otherwise tells the user what it waits for.
    fn try_to_open(
        &self,
        channel: &Channel,
        waiting: &mut Waiting,
    ) -> Result<Option<Start>, Refusal> {
        let Attachment {
            client, job, unit, ..
        } = *self;
        let before = client.unit(job, unit)?;
        let window = terminal::window();
        let opened = channel.open(&Target::Console { window });
        if before.attempts > 0 && self.is_submitter {
            let log = Log {
                setup: true,
                ..Log::current(client, job, unit)
            };
            if let Ok(end) = log.copy(waiting.setup_shown, &mut io::stderr(), &|| false) {
                waiting.setup_shown = end.offset;
            }
        }
        let refusal = match opened {
            Ok(opened) => return Ok(opened.map(Start::Opened)),
            Err(refusal) if refusal.code == Code::WrongState => refusal,
            Err(refusal) => return Err(refusal),
        };
        let row = client.unit(job, unit)?;
        if !is_unfinished(&row) {
            return if self.is_submitter {
                Ok(Some(Start::Missed))
            } else {
                Err(refusal)
            };
        }
        // It has run all along, so it is the unit itself that refuses.
        if (before.state, row.state) == (UnitState::Running, UnitState::Running)
            && before.attempts == row.attempts
        {
            return Err(refusal);
        }
        if waiting
            .explain_at
            .take_if(|due| *due <= Instant::now())
            .is_some()
        {
            let why: UnitExplanation = client.get(&self.route("why"), &[])?;
            errln!("{job}/{unit} waits; Ctrl-C gives up");
            for reason in why.reasons {
                errln!("  {}", show::plain(&reason));
            }
        }
        Ok(None)
    }

    fn leave(&self, cancels: bool, code: ExitCode) -> CommandResult {
        let job = self.job;
        if cancels {
            let route = format!("/jobs/{job}/cancel");
            self.client
                .post::<ChangeReply>(&route, &Cancel { unit: None })?;
            errln!("{job} is cancelled");
        } else {
            errln!(
                "detached; {job} goes on\nnext: muster attach {job}{}; muster cancel {job}",
                self.ports.flags()
            );
        }
        Ok(code)
    }

    /// Waits for the unit's receipt, says what the user does not know yet, and returns the command's exit code.
    fn report_end(&self) -> CommandResult {
        let Attachment { job, unit, .. } = *self;
        let Some(receipt) = self.await_receipt()? else {
            errln!("{job}/{unit} has ended without a receipt\nnext: muster why {job} {unit}");
            return Ok(ExitCode::FAILURE);
        };
        let is_own_ending = receipt.error.is_none()
            && matches!(
                receipt.outcome,
                Outcome::Succeeded | Outcome::Failed | Outcome::OutOfVram
            );
        if !is_own_ending {
            errln!("{job}/{unit}: {}", show::plain(&receipt.ending()));
        }
        show::notes(&receipt.warnings);
        if receipt
            .file_lists()
            .into_iter()
            .any(|files| *files != Default::default())
        {
            errln!("its files are kept\nnext: muster get {job}");
        }
        let exit = Exit {
            code: receipt.exit_code,
            signal: receipt.signal,
        };
        Ok(if is_own_ending {
            exit_code(exit)
        } else {
            ExitCode::FAILURE
        })
    }

    fn await_receipt(&self) -> Result<Option<Receipt>, Refusal> {
        self.client.retry_until(None);
        let started = Instant::now();
        loop {
            let row = self.client.unit(self.job, self.unit)?;
            let query = [("attempt", Some(row.attempts.to_string()))];
            match self
                .client
                .get::<StoredReceipt>(&self.route("receipt"), &query)
            {
                Ok(stored) => return Ok(Some(stored.receipt)),
                Err(refusal) if refusal.code != Code::EvidenceMissing => return Err(refusal),
                Err(_) => {}
            }
            let is_being_stopped = row.state == UnitState::Cancelled
                && row.attempts > 0
                && started.elapsed() < CANCELLED_RECEIPT_WAIT;
            if row.state != UnitState::Running && !is_being_stopped {
                return Ok(None);
            }
            thread::sleep(POLL_INTERVAL);
        }
    }

    fn route(&self, what: &str) -> String {
        format!("/jobs/{}/units/{}/{what}", self.job, self.unit)
    }
}

fn is_unfinished(row: &UnitRow) -> bool {
    matches!(row.state, UnitState::Pending | UnitState::Running)
}
