//! The route that serves an attempt's log, in parts. Offsets count the unit's own output, so a reader that follows a live
//! log goes on in the stored one without a seam.

use axum::extract::State;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use muster_engine::decider::commands::{AttemptOutput, FindOutput};
use muster_proto::api::log_header;
use muster_proto::limits;
use muster_proto::log::cut_mark;
use muster_proto::receipt::{Cut, Log, Receipt};
use serde::Deserialize;

use super::access::JobPath;
use super::extract::QueryOf;
use super::reply::{Refused, Shared};
use crate::pool::Pool;
use crate::storage::error::Result;
use crate::storage::live_logs::Stream;

/// The query of a part of a log.
#[derive(Clone, Copy, Deserialize)]
pub struct LogQuery {
    /// The default is the attempt that counts.
    attempt: Option<u32>,
    /// The default is node 0. For the `tail` of an attempt with a receipt, it is the node that decided the outcome.
    node: Option<u32>,
    #[serde(default)]
    offset: u64,
    /// This many bytes from the end, in place of `offset`.
    tail: Option<u64>,
    /// The output of the unit's `setup`, in place of that of its command.
    #[serde(default)]
    setup: bool,
}

impl LogQuery {
    /// Returns the offset at which to begin, in a log that ends at `end`.
    fn start(&self, end: u64) -> u64 {
        self.tail
            .map_or(self.offset, |tail| end.saturating_sub(tail))
    }
}

struct Part {
    offset: u64,
    bytes: Vec<u8>,
    is_last: bool,
}

/// Answers with a part of a log. Its headers say where it begins, and whether more can follow.
pub async fn part(
    State(pool): Shared,
    JobPath { job, unit }: JobPath,
    QueryOf(query): QueryOf<LogQuery>,
) -> Result<Response, Refused> {
    let output = pool
        .decider
        .ask(FindOutput {
            job,
            unit,
            attempt: query.attempt,
            node: query.node.unwrap_or(0),
        })
        .await?;
    let number = output.attempt.number;
    let nodes = output.nodes;
    let part = pool
        .blocking(move |pool| read(pool, &output, query))
        .await?;
    let headers = [
        (
            header::CONTENT_TYPE.as_str(),
            "application/octet-stream".to_owned(),
        ),
        (log_header::OFFSET, part.offset.to_string()),
        (log_header::ATTEMPT, number.to_string()),
        (log_header::NODES, nodes.to_string()),
        (log_header::COMPLETE, part.is_last.to_string()),
    ];
    Ok((headers, part.bytes).into_response())
}

fn read(pool: &Pool, output: &AttemptOutput, query: LogQuery) -> Result<Part> {
    let Some(seq) = output.receipt else {
        return read_live(pool, output, query);
    };
    let receipt = pool.store.read(|reader| reader.receipt(seq))?;
    match log_of(receipt, query) {
        Some(log) => read_stored(pool, log, query),
        None => Ok(Part {
            offset: query.offset,
            bytes: Vec::new(),
            is_last: true,
        }),
    }
}

fn log_of(mut receipt: Receipt, query: LogQuery) -> Option<Log> {
    let rank = query.node.or(query.tail.is_none().then_some(0));
    if let Some(node) = rank
        .and_then(|rank| receipt.nodes.get(rank as usize))
        .cloned()
    {
        receipt.log = node.log;
        receipt.setup_log = node.setup_log;
    }
    // An attempt whose setup failed has no other output.
    let has_only_setup = receipt.command.is_empty() && receipt.log.is_none();
    if query.setup || has_only_setup {
        receipt.setup_log
    } else {
        receipt.log
    }
}

fn read_live(pool: &Pool, output: &AttemptOutput, query: LogQuery) -> Result<Part> {
    let stream = Stream::log(query.setup);
    let start = query.start(pool.live_logs.end(&output.attempt, stream)?);
    let (offset, bytes) =
        pool.live_logs
            .read(&output.attempt, stream, start, limits::PART_BYTES)?;
    Ok(Part {
        offset,
        is_last: !output.may_grow && bytes.is_empty(),
        bytes,
    })
}

/// A long log is stored without its middle, and with a mark in that place. No part reaches across it.
fn read_stored(pool: &Pool, log: Log, query: LogQuery) -> Result<Part> {
    let mark = log.cut.map_or(0, |cut| cut_mark(cut.bytes).len() as u64);
    let cut = log.cut.unwrap_or(Cut {
        at: log.size,
        bytes: 0,
    });
    let end = (log.size + cut.bytes).saturating_sub(mark);
    let mut offset = query.start(end);
    let mut position = offset;
    let mut most = limits::PART_BYTES as u64;
    if offset < cut.at {
        most = most.min(cut.at - offset);
    } else {
        offset = offset.max(cut.at + cut.bytes);
        position = offset - cut.bytes + mark;
    }
    let (bytes, _) = pool.blobs.part(log.sha256, position, most as usize)?;
    Ok(Part {
        offset,
        is_last: bytes.is_empty() || offset + bytes.len() as u64 >= end,
        bytes,
    })
}
