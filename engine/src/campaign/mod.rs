//! A campaign: many changes to some code are tried at once, and only a gain that holds is reported.
//!
//! `search` has every rule, and knows nothing of files or units. `move_builder` gives it what the job's receipts
//! say, and makes units of the work that it opens. Each move records the search's inputs and verdicts in
//! the ledger, so that replaying those inputs gives its state, and `recheck` can compare the two.
//!
//! `turns` makes the units of the proposer and the director, from `brief`, `context` and `memory`.

mod brief;
mod code;
mod context;
mod diff;
mod driver;
mod memory;
mod move_builder;
mod outcomes;
mod recheck;
pub mod report;
pub mod search;
mod selection;
mod turns;
mod units;
mod view;

use muster_proto::campaign::view::{Addition, Reply, Request, Start};
use muster_proto::campaign::{Input, Order};
use muster_proto::plan::Plan;
use muster_proto::{Refusal, Timestamp};

pub use driver::CampaignDriver;
pub use move_builder::search_of;
pub use recheck::CampaignVerifier;
pub use view::{summary, view};

use crate::JobStorage;
use crate::queue::{Job, JobUpdate};
use move_builder::MoveBuilder;

type Result<T, E = Refusal> = std::result::Result<T, E>;

/// Starts a campaign, and returns the plan of its job and its first move.
pub fn start(
    storage: &mut dyn JobStorage,
    now: Timestamp,
    start: &Start,
) -> Result<(Plan, JobUpdate)> {
    let builder = MoveBuilder::begin(storage, now, start)?;
    Ok((builder.harness.plan.clone(), builder.finish()?))
}

/// Works out the next move of a campaign whose job is due.
pub fn advance(job: &Job, storage: &mut dyn JobStorage, now: Timestamp) -> Result<JobUpdate> {
    MoveBuilder::open(job, storage, now)?.finish()
}

/// Handles a user's request, and returns the reply and the move to commit before replying. A dry
/// run has no move.
pub fn handle_request(
    job: &Job,
    storage: &mut dyn JobStorage,
    now: Timestamp,
    request: &Request,
) -> Result<(Reply, Option<JobUpdate>)> {
    let mut builder = MoveBuilder::open(job, storage, now)?;
    let known = builder.search.verdicts.len();
    let nodes = builder.search.candidates.len();
    let mut change = None;
    let named = match request {
        // After a move that failed, the search itself is not blocked.
        Request::Order(Order::Retry)
            if builder.search.blocked().is_none() && move_builder::is_halted(job) =>
        {
            None
        }
        Request::Order(order) => {
            builder.apply_input(Input::Ordered {
                order: order.clone(),
            })?;
            match order {
                Order::Dispatch { key }
                | Order::Prune { key, .. }
                | Order::Decide { key: Some(key), .. } => Some(key),
                _ => None,
            }
        }
        Request::Add(addition @ Addition { idea, dry_run, .. }) => {
            change = Some(builder.add(addition)?);
            if *dry_run {
                return Ok((
                    Reply {
                        change,
                        ..Reply::default()
                    },
                    None,
                ));
            }
            idea.as_ref()
        }
        Request::Rebaseline(new) => builder.rebaseline(*new).map(|()| None)?,
    };
    builder.launch()?;
    let search = &builder.search;
    let index = named
        .and_then(|key| search.find(key).ok())
        .or((search.candidates.len() > nodes).then_some(nodes));
    let reply = Reply {
        row: index.map(|index| view::row(search, index)),
        verdicts: search.verdicts[known..].to_vec(),
        change,
    };
    Ok((reply, Some(builder.finish()?)))
}
