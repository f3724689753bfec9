//! An attempt's log, in parts. Offsets count the unit's own output, so a reader that follows a live
//! log goes on in the stored one without a seam.

use axum::extract::State;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use muster_proto::api::{UnitState, log_header};
use muster_proto::log::cut_mark;
use muster_proto::receipt::{Cut, Log};
use muster_proto::{JobId, Refusal, limits, text};
use serde::Deserialize;

use super::Shared;
use super::access::Named;
use super::reply::{Asked, Refused};
use crate::decider::Transaction;
use crate::pool::Pool;
use crate::storage::error::Result;
use crate::storage::live_logs::{Attempt, Stream};

#[derive(Clone, Copy, Deserialize)]
pub struct Wanted {
    /// Default: the newest.
    attempt: Option<u32>,
    #[serde(default)]
    offset: u64,
    /// This many bytes from the end, in place of `offset`.
    tail: Option<u64>,
    #[serde(default)]
    setup: bool,
}

pub struct Found {
    pub attempt: Attempt,
    pub receipt: Option<u64>,
    may_grow: bool,
}

struct Part {
    offset: u64,
    bytes: Vec<u8>,
    is_last: bool,
}

pub async fn part(
    State(pool): Shared,
    Named { job, unit }: Named,
    Asked(wanted): Asked<Wanted>,
) -> Result<Response, Refused> {
    let found = pool
        .decide(move |transaction| find(transaction, job, &unit, wanted.attempt))
        .await?;
    let number = found.attempt.number;
    let part = pool
        .blocking(move |pool| read(pool, &found, wanted))
        .await?;
    let headers = [
        (
            header::CONTENT_TYPE.as_str(),
            "application/octet-stream".to_owned(),
        ),
        (log_header::OFFSET, part.offset.to_string()),
        (log_header::ATTEMPT, number.to_string()),
        (log_header::COMPLETE, part.is_last.to_string()),
    ];
    Ok((headers, part.bytes).into_response())
}

pub fn find(
    transaction: &mut Transaction,
    job: JobId,
    unit: &str,
    attempt: Option<u32>,
) -> Result<Found, Refusal> {
    let job = transaction.load(job)?;
    let index = job.find(unit)?;
    let newest = job.attempts(index);
    let state = job.unit_state(index);
    if let Some(attempt) = attempt.filter(|attempt| !(1..=newest).contains(attempt)) {
        let message = format!(
            "{unit} has no attempt {attempt}: it has had {}",
            text::count(newest, "attempt")
        );
        return Err(Refusal::not_found(
            message,
            "leave out --attempt for the newest",
        ));
    }
    let current = job.current_attempt(index);
    let number = attempt.unwrap_or(current);
    // A unit that was reused has the receipt of another's attempt.
    let receipt = job.receipt(
        index,
        Some(number).filter(|_| attempt.is_some() || state != UnitState::Done),
    );
    // An attempt whose lease has expired may be reinstated while its unit waits.
    let may_return = state == UnitState::Pending && receipt.is_none();
    let may_grow = (number == current && (job.token(index).is_some() || may_return))
        || (number == 0 && state == UnitState::Pending);
    Ok(Found {
        attempt: Attempt {
            job: job.id,
            unit: job.unit_name(index),
            number,
        },
        receipt,
        may_grow,
    })
}

fn read(pool: &Pool, found: &Found, wanted: Wanted) -> Result<Part> {
    let start = |end: u64| {
        wanted
            .tail
            .map_or(wanted.offset, |tail| end.saturating_sub(tail))
    };
    let Some(seq) = found.receipt else {
        let from = start(
            pool.live_logs
                .end(&found.attempt, Stream::log(wanted.setup))?,
        );
        let (offset, bytes) = pool.live_logs.read(
            &found.attempt,
            Stream::log(wanted.setup),
            from,
            limits::PART_BYTES,
        )?;
        return Ok(Part {
            offset,
            is_last: !found.may_grow && bytes.is_empty(),
            bytes,
        });
    };
    let receipt = pool.store.read(|reader| reader.receipt(seq))?;
    // An attempt that its setup failed has no other output.
    let failed_setup = receipt
        .setup_log
        .clone()
        .filter(|_| receipt.command.is_empty());
    let Some(Log { sha256, size, cut }) = (if wanted.setup {
        receipt.setup_log
    } else {
        receipt.log.or(failed_setup)
    }) else {
        return Ok(Part {
            offset: wanted.offset,
            bytes: Vec::new(),
            is_last: true,
        });
    };
    let mark = cut.map_or(0, |cut| cut_mark(cut.bytes).len() as u64);
    let Cut { at, bytes: gap } = cut.unwrap_or(Cut { at: size, bytes: 0 });
    let end = (size + gap).saturating_sub(mark);
    let (offset, position, most) = match start(end) {
        offset if offset < at => (offset, offset, at - offset),
        offset => (
            offset.max(at + gap),
            offset.max(at + gap) - gap + mark,
            u64::MAX,
        ),
    };
    let (bytes, _) = pool.blobs.part(
        sha256,
        position,
        most.min(limits::PART_BYTES as u64) as usize,
    )?;
    Ok(Part {
        offset,
        is_last: bytes.is_empty() || offset + bytes.len() as u64 >= end,
        bytes,
    })
}
