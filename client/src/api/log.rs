//! Reads the log of an attempt from the pool, in parts, while it runs or after it has ended.

use std::io::Write;
use std::time::Duration;

use muster_proto::api::log_header;
use muster_proto::log::cut_mark;
use muster_proto::{JobId, Refusal};

use super::{Client, response};

const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// The log of one of a unit's attempts.
#[derive(Clone, Copy)]
pub struct Log<'a> {
    /// The client of the pool that has the log.
    pub client: &'a Client,
    /// The unit's job.
    pub job: JobId,
    /// The unit's name.
    pub unit: &'a str,
    /// The attempt's number. `None` is the current attempt: the one that runs or that counted, or else the newest.
    pub attempt: Option<u32>,
    /// The node of a multi-node unit. `None` is node 0, but for the tail of a failure it is the node that failed.
    pub node: Option<u32>,
    /// Whether this is the output of the plan's `setup`, and not of the unit's command.
    pub setup: bool,
}

/// The bytes of a log that one request returns.
pub struct Part {
    /// The number of the attempt whose log it is, or 0 if the unit has had none.
    pub attempt: u32,
    /// Where the bytes begin in the attempt's output.
    pub offset: u64,
    /// The bytes, exactly as the attempt wrote them.
    pub bytes: Vec<u8>,
    /// Whether the attempt has ended, and its log with these bytes.
    pub is_last: bool,
    /// How many nodes the unit has, each with a log of its own.
    pub nodes: u32,
}

/// A place in the logs of a unit.
#[derive(Clone, Copy)]
pub struct Position {
    /// The attempt's number, or 0 if the unit has had none.
    pub attempt: u32,
    /// How many bytes of that attempt's output lie before the place.
    pub offset: u64,
}

impl<'a> Log<'a> {
    /// Returns the log of a unit's current attempt.
    pub fn current(client: &'a Client, job: JobId, unit: &'a str) -> Log<'a> {
        Log {
            client,
            job,
            unit,
            attempt: None,
            node: None,
            setup: false,
        }
    }

    /// Reads up to `bytes` from the end of the log.
    pub fn tail(&self, bytes: u64) -> Result<Part, Refusal> {
        self.read("tail", bytes)
    }

    /// Writes the log's exact bytes to `out`, from `offset` on, and returns how far it came.
    /// `keeps_waiting` says whether to wait when a running attempt has nothing new.
    pub fn copy(
        mut self,
        mut offset: u64,
        out: &mut dyn Write,
        keeps_waiting: &dyn Fn() -> bool,
    ) -> anyhow::Result<Position> {
        loop {
            // Asked before the read, so that what was written just before the end is not missed.
            let may_grow = keeps_waiting();
            let part = self.read("offset", offset)?;
            if part.offset > offset && !part.bytes.is_empty() {
                out.write_all(cut_mark(part.offset - offset).as_bytes())?;
            }
            out.write_all(&part.bytes)?;
            out.flush()?;
            offset = part.offset + part.bytes.len() as u64;
            // An attempt that has written nothing may yet be given back, and its number with it.
            if part.attempt > 0 && offset > 0 {
                self.attempt.get_or_insert(part.attempt);
            }
            if part.is_last || (part.bytes.is_empty() && !may_grow) {
                return Ok(Position {
                    attempt: part.attempt,
                    offset,
                });
            }
            if part.bytes.is_empty() {
                std::thread::sleep(POLL_INTERVAL);
            }
        }
    }

    /// Reads one part. `parameter` is `offset` to count `bytes` from the start, or `tail` to count from the end.
    fn read(&self, parameter: &str, bytes: u64) -> Result<Part, Refusal> {
        let query = [
            ("attempt", self.attempt.map(|attempt| attempt.to_string())),
            ("node", self.node.map(|node| node.to_string())),
            ("setup", Some(self.setup.to_string())),
            (parameter, Some(bytes.to_string())),
        ];
        let path = format!("/jobs/{}/units/{}/log", self.job, self.unit);
        let answer = self.client.fetch(&path, &query)?;
        Ok(Part {
            attempt: response::header(&answer, log_header::ATTEMPT)?,
            offset: response::header(&answer, log_header::OFFSET)?,
            is_last: response::header(&answer, log_header::COMPLETE)?,
            // An older coordinator does not say.
            nodes: response::header(&answer, log_header::NODES).unwrap_or(1),
            bytes: response::bytes(answer)?,
        })
    }
}
