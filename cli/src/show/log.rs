//! Reads an attempt's log from the pool.

use std::io::Write;
use std::time::Duration;

use muster_proto::api::log_header;
use muster_proto::log::cut_mark;
use muster_proto::{JobId, Refusal};

use crate::client::{self, Client};

const POLL: Duration = Duration::from_millis(100);
const TAIL_BYTES: u64 = 16 << 10;

pub struct Log<'a> {
    pub client: &'a Client,
    pub job: JobId,
    pub unit: &'a str,
    /// Absent: the newest.
    pub attempt: Option<u32>,
    pub setup: bool,
}

struct Part {
    attempt: u32,
    offset: u64,
    bytes: Vec<u8>,
    is_last: bool,
}

impl<'a> Log<'a> {
    pub fn newest(client: &'a Client, job: JobId, unit: &'a str) -> Log<'a> {
        Log {
            client,
            job,
            unit,
            attempt: None,
            setup: false,
        }
    }

    fn part(&self, attempt: Option<u32>, position: (&str, u64)) -> Result<Part, Refusal> {
        let query = [
            ("attempt", attempt.map(|attempt| attempt.to_string())),
            ("setup", Some(self.setup.to_string())),
            (position.0, Some(position.1.to_string())),
        ];
        let response = self.client.fetch(
            &format!("/jobs/{}/units/{}/log", self.job, self.unit),
            &query,
        )?;
        Ok(Part {
            attempt: client::header(&response, log_header::ATTEMPT)?,
            offset: client::header(&response, log_header::OFFSET)?,
            is_last: client::header(&response, log_header::COMPLETE)?,
            bytes: client::bytes(response)?,
        })
    }

    /// Writes its exact bytes, and returns the attempt's number, which is 0 before the first.
    /// `keeps_waiting` says whether to wait when a running attempt has nothing new.
    pub fn copy(
        &self,
        out: &mut dyn Write,
        keeps_waiting: &dyn Fn() -> bool,
    ) -> anyhow::Result<u32> {
        let mut attempt = self.attempt;
        let mut offset = 0;
        loop {
            // Asked before the read, so that what was written just before the end is not missed.
            let may_grow = keeps_waiting();
            let part = self.part(attempt, ("offset", offset))?;
            if part.offset > offset && !part.bytes.is_empty() {
                out.write_all(cut_mark(part.offset - offset).as_bytes())?;
            }
            out.write_all(&part.bytes)?;
            out.flush()?;
            offset = part.offset + part.bytes.len() as u64;
            // An attempt that has written nothing may yet be given back, and its number with it.
            attempt = attempt.or(Some(part.attempt).filter(|&number| number > 0 && offset > 0));
            if part.is_last || (part.bytes.is_empty() && !may_grow) {
                return Ok(part.attempt);
            }
            if part.bytes.is_empty() {
                std::thread::sleep(POLL);
            }
        }
    }

    /// Its last lines as they would have been left on a screen, safe to print.
    pub fn tail(&self, lines: usize) -> Result<Vec<String>, Refusal> {
        let bytes = self.part(self.attempt, ("tail", TAIL_BYTES))?.bytes;
        let text = String::from_utf8_lossy(&bytes);
        let last_drawn = |line: &str| {
            line.rsplit('\r')
                .find(|drawn| !drawn.is_empty())
                .unwrap_or_default()
                .replace('\t', "    ")
        };
        let shown = |line: &str| {
            let line: Vec<char> = super::plain(&without_colours(&last_drawn(line)))
                .chars()
                .collect();
            let cut = line.len().saturating_sub(400);
            (cut > 0)
                .then_some('…')
                .into_iter()
                .chain(line[cut..].iter().copied())
                .collect()
        };
        let mut tail: Vec<String> = text
            .trim_end()
            .lines()
            .rev()
            .take(lines)
            .map(shown)
            .collect();
        tail.reverse();
        Ok(tail)
    }
}

fn without_colours(line: &str) -> String {
    let mut parts = line.split("\x1b[");
    let first = parts.next().unwrap_or_default();
    let text = parts.map(|part| {
        part.split_once(|letter: char| letter.is_ascii_alphabetic())
            .map_or(part, |(_, text)| text)
    });
    [first].into_iter().chain(text).collect()
}
