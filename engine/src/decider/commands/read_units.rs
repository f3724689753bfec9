//! The commands that ask about one unit or one attempt.

use muster_proto::access::Caller;
use muster_proto::api::{Recipe, UnitExplanation, UnitState};
use muster_proto::plan::{Outline, PlanFileCopy};
use muster_proto::{Code, JobId, Refusal, Token, WorkerName, text};

use crate::decider::request::Command;
use crate::decider::transaction::Transaction;
use crate::queue::{Job, LiveAttempt, Needed, UnitIndex};

/// Names one attempt. The unit's name is one that the queue gave, so it is safe in a path.
#[derive(Clone)]
pub struct AttemptId {
    /// The job.
    pub job: JobId,
    /// The name of the unit.
    pub unit: String,
    /// The number of the attempt, counted from 1.
    pub number: u32,
    /// The node, for a unit that has several. Otherwise it is 0.
    pub node: u32,
}

/// How a unit is run, and what it receives.
pub struct UnitRecipe {
    /// Its command, settings and code.
    pub recipe: Recipe,
    /// The units that it needs.
    pub needed: Vec<Needed>,
    /// The event of its newest receipt, if it has ended.
    pub receipt: Option<u64>,
    /// The file of its plan, if `reuse` may disregard that.
    pub plan_file: Option<PlanFileCopy>,
}

impl UnitRecipe {
    pub(super) fn of(job: &Job, unit: UnitIndex) -> UnitRecipe {
        UnitRecipe {
            recipe: job.recipe(unit),
            needed: job.needed(unit).collect(),
            receipt: job.row(unit).receipt,
            plan_file: job.plan_file(unit).cloned(),
        }
    }
}

/// Says why a unit is in its state.
pub struct ExplainUnit {
    /// The job.
    pub job: JobId,
    /// The name of the unit.
    pub unit: String,
}

impl Command for ExplainUnit {
    type Reply = UnitExplanation;

    fn run(self, transaction: &mut Transaction) -> Result<Self::Reply, Refusal> {
        transaction.queue_with(self.job)?.why(self.job, &self.unit)
    }
}

/// Returns the outline with which a plan of another job imports a unit, a matrix or one cell.
pub struct GetImport {
    /// The job.
    pub job: JobId,
    /// The name of the unit or the matrix.
    pub unit: String,
}

impl Command for GetImport {
    type Reply = Outline;

    fn run(self, transaction: &mut Transaction) -> Result<Self::Reply, Refusal> {
        Ok(Outline {
            cells: transaction.job(self.job)?.cells_named(&self.unit)?,
            id: format!("{}/{}", self.job, self.unit),
        })
    }
}

/// Returns how a unit is run.
pub struct GetRecipe {
    /// The job.
    pub job: JobId,
    /// The name of the unit.
    pub unit: String,
}

impl Command for GetRecipe {
    type Reply = UnitRecipe;

    fn run(self, transaction: &mut Transaction) -> Result<Self::Reply, Refusal> {
        let job = transaction.job(self.job)?;
        Ok(UnitRecipe::of(job, job.find(&self.unit)?))
    }
}

/// Returns how the unit of a lease is run, if that lease still stands.
pub struct GetLeasedRecipe {
    /// The worker that asks.
    pub worker: WorkerName,
    /// Its lease.
    pub token: Token,
}

impl Command for GetLeasedRecipe {
    type Reply = UnitRecipe;

    fn run(self, transaction: &mut Transaction) -> Result<Self::Reply, Refusal> {
        let (job, unit) = leased_unit(transaction, &self.worker, self.token)?;
        Ok(UnitRecipe::of(job, unit))
    }
}

/// Returns the attempt of a lease, if that lease still stands.
pub struct GetLeasedAttempt {
    /// The worker that asks.
    pub worker: WorkerName,
    /// Its lease.
    pub token: Token,
}

impl Command for GetLeasedAttempt {
    type Reply = AttemptId;

    fn run(self, transaction: &mut Transaction) -> Result<Self::Reply, Refusal> {
        let (job, unit) = leased_unit(transaction, &self.worker, self.token)?;
        Ok(AttemptId {
            job: job.id,
            unit: job.unit_name(unit),
            number: job.current_attempt(unit),
            node: transaction.memory.queue.rank_of(self.token),
        })
    }
}

fn leased_unit<'a>(
    transaction: &'a Transaction,
    worker: &WorkerName,
    token: Token,
) -> Result<(&'a Job, UnitIndex), Refusal> {
    let queue = &transaction.memory.queue;
    let Some((job, unit)) = queue.leased_unit(worker, token) else {
        return Err(Refusal::new(
            Code::ClaimLost,
            "this lease has been lost",
            "stop the attempt",
        ));
    };
    Ok((queue.job(job)?, unit))
}

/// Returns a unit's running attempt, if the caller may work in it.
pub struct GetLiveAttempt {
    /// Who asks.
    pub caller: Caller,
    /// The job.
    pub job: JobId,
    /// The name of the unit.
    pub unit: String,
    /// The node, counted from 0.
    pub node: u32,
}

impl Command for GetLiveAttempt {
    type Reply = LiveAttempt;

    fn run(self, transaction: &mut Transaction) -> Result<Self::Reply, Refusal> {
        let queue = transaction.queue_with(self.job)?;
        queue.live_attempt(&self.caller, self.job, &self.unit, self.node)
    }
}

/// Finds where an attempt's log and metrics are.
pub struct FindOutput {
    /// The job.
    pub job: JobId,
    /// The name of the unit.
    pub unit: String,
    /// The number of the attempt. The default is the one that counts.
    pub attempt: Option<u32>,
    /// The node, counted from 0.
    pub node: u32,
}

impl Command for FindOutput {
    type Reply = AttemptOutput;

    fn run(self, transaction: &mut Transaction) -> Result<Self::Reply, Refusal> {
        let job = transaction.job(self.job)?;
        let index = job.find(&self.unit)?;
        job.check_node(index, self.node)?;
        let attempts = job.attempts(index);
        if let Some(attempt) = self
            .attempt
            .filter(|attempt| !(1..=attempts).contains(attempt))
        {
            let attempts = text::count(attempts, "attempt");
            let message = format!(
                "{} has no attempt {attempt}: it has had {attempts}",
                self.unit
            );
            return Err(Refusal::not_found(
                message,
                "leave out --attempt for the newest",
            ));
        }
        let state = job.unit_state(index);
        let current = job.current_attempt(index);
        let number = self.attempt.unwrap_or(current);
        // A unit that was reused has the receipt of another unit's attempt.
        let wants_final_receipt = self.attempt.is_none() && state == UnitState::Done;
        let receipt = job.receipt(
            index,
            if wants_final_receipt {
                None
            } else {
                Some(number)
            },
        );
        let receipt = receipt.or_else(|| job.node_receipt(index, number, self.node));
        // An attempt whose lease has expired may be reinstated while its unit waits.
        let may_return = state == UnitState::Pending && receipt.is_none();
        let is_running = job.token(index).is_some();
        let is_yet_to_start = number == 0 && state == UnitState::Pending;
        Ok(AttemptOutput {
            attempt: AttemptId {
                job: job.id,
                unit: job.unit_name(index),
                number,
                node: self.node,
            },
            nodes: job.spec(index).ask.nodes,
            receipt,
            may_grow: is_yet_to_start || (number == current && (is_running || may_return)),
        })
    }
}

/// The reply to [`FindOutput`].
pub struct AttemptOutput {
    /// The attempt.
    pub attempt: AttemptId,
    /// How many nodes its unit has.
    pub nodes: u32,
    /// The event of its receipt, or else of its node's own. Without one, there is only what its worker has streamed.
    pub receipt: Option<u64>,
    /// Whether its worker may stream more.
    pub may_grow: bool,
}

/// Finds a unit's receipt in the ledger.
pub struct FindReceipt {
    /// The job.
    pub job: JobId,
    /// The name of the unit.
    pub unit: String,
    /// The number of the attempt. The default is the newest that has a receipt.
    pub attempt: Option<u32>,
}

impl Command for FindReceipt {
    type Reply = ReceiptLocation;

    fn run(self, transaction: &mut Transaction) -> Result<Self::Reply, Refusal> {
        let job = transaction.job(self.job)?;
        let index = job.find(&self.unit)?;
        if let Some(event) = job.receipt(index, self.attempt) {
            return Ok(ReceiptLocation::of(job, index, event));
        }
        let FindReceipt {
            job: id,
            unit,
            attempt,
        } = self;
        let which = attempt.map_or(String::new(), |attempt| format!(" for attempt {attempt}"));
        let state = job.unit_state(index);
        let attempts = text::count(job.attempts(index), "attempt");
        Err(Refusal::new(
            Code::EvidenceMissing,
            format!("{id}/{unit} has no receipt{which}: it is {state}, after {attempts}"),
            format!("`muster why {id} {unit}` says more"),
        ))
    }
}

/// Where a unit's receipt is.
pub struct ReceiptLocation {
    /// The name of the unit.
    pub unit: String,
    /// The event that holds the receipt.
    pub event: u64,
    /// Whether `gc` has dropped the receipt's artifacts.
    pub is_dropped: bool,
}

impl ReceiptLocation {
    /// Describes the receipt of a unit that is in `event`.
    pub fn of(job: &Job, unit: UnitIndex, event: u64) -> ReceiptLocation {
        ReceiptLocation {
            unit: job.unit_name(unit),
            event,
            is_dropped: job.has_dropped(event),
        }
    }
}
