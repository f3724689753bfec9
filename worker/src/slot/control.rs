//! The state of one attempt that the session, the slot and the slot's helper threads share.

use std::io;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use muster_proto::attention::{Response, Review};
use muster_proto::nodes::{Meeting, NodeNews, SavedRound};
use muster_proto::wire::{LeaseRenewal, Progress, Report, Rung, Stop};
use muster_proto::{Hash, JobId, Token};

use crate::keeper::{Keeper, LeaseDeadlines, Order, Run};
use crate::mutex::lock;
use crate::os;

/// A step that was read longer ago than this is not reported.
const STEP_IS_CURRENT_FOR: Duration = Duration::from_secs(1);

/// A handle through which threads stop an attempt, send orders to its keeper, and record its
/// progress.
pub struct Control(Mutex<Shared>);

/// The state behind the mutex of a [`Control`].
struct Shared {
    stop: Option<Stop>,
    grace: Duration,
    /// The socket to the keeper, while a command runs.
    keeper: Option<Arc<UnixStream>>,
    /// What the next request to the coordinator says of the attempt.
    hold: LeaseRenewal,
    /// False once only the upload is left, which a later worker could finish.
    is_at_work: bool,
    /// A later worker could finish it, so a restart need not wait for it.
    can_be_handed_over: bool,
    /// When its command started, while that runs.
    running_since: Option<Instant>,
    /// When the step in `hold` was last read from its metrics.
    step_read: Instant,
    last_output: Instant,
    /// The deadlines from the last renewal of the lease, if the unit has locks.
    lease_deadlines: Option<LeaseDeadlines>,
    /// The answer to `hold.review`, until it is taken.
    answer: Option<Option<Response>>,
    /// What the coordinator has last said of the attempt's other nodes.
    meeting: Option<Meeting>,
}

impl Shared {
    /// Returns how far the command has come, once it has started.
    fn progress(&self) -> Option<Progress> {
        let progress = self.hold.progress?;
        let ran_ms = self
            .running_since
            .map_or(progress.ran_ms, |since| since.elapsed().as_millis() as u64);
        // A command goes on while its worker is frozen, and an old step would make it look behind.
        let is_current =
            self.running_since.is_none() || self.step_read.elapsed() < STEP_IS_CURRENT_FOR;
        Some(Progress {
            ran_ms,
            step: progress.step.filter(|_| is_current),
            ..progress
        })
    }

    /// Sends an order to the keeper, if a command runs. A keeper that is gone is noticed by its
    /// slot.
    fn order(&self, order: &Order) {
        if let Some(socket) = &self.keeper {
            Keeper::order(socket, order).ok();
        }
    }
}

impl Control {
    /// Returns the handle for the attempt under this lease.
    pub fn new(token: Token, grace: Duration) -> Arc<Control> {
        Arc::new(Control(Mutex::new(Shared {
            stop: None,
            grace,
            keeper: None,
            hold: LeaseRenewal::new(token),
            is_at_work: true,
            can_be_handed_over: false,
            running_since: None,
            step_read: Instant::now(),
            last_output: Instant::now(),
            lease_deadlines: None,
            answer: None,
            meeting: None,
        })))
    }

    /// Tells the attempt to stop. The first reason stands, unless the lease is lost.
    pub fn stop(&self, reason: Stop) {
        let mut shared = lock(&self.0);
        if shared.stop.is_none() || reason == Stop::ClaimLost {
            shared.stop = Some(reason);
        }
        shared.order(&Order::Stop);
    }

    /// The time that the attempt has between TERM and KILL.
    pub fn grace(&self) -> Duration {
        lock(&self.0).grace
    }

    /// Returns why the attempt was told to stop, if it was.
    pub fn stopped(&self) -> Option<Stop> {
        lock(&self.0).stop
    }

    /// Whether the coordinator has said that the attempt's lease is lost.
    pub fn is_lost(&self) -> bool {
        self.stopped() == Some(Stop::ClaimLost)
    }

    /// Whether the attempt has more left to do than to upload its files.
    pub fn is_at_work(&self) -> bool {
        lock(&self.0).is_at_work
    }

    /// Records that the attempt has its receipt, and that only the upload of its files is left.
    pub fn begin_upload(&self, report: &Report, is_saved: bool) {
        let mut shared = lock(&self.0);
        shared.is_at_work = false;
        shared.can_be_handed_over = is_saved;
        shared.hold.progress = Some(report.progress());
    }

    /// Records that the unit's command, not its `setup`, is about to run, or has already run for
    /// `ran`.
    pub fn begin_command(&self, job: JobId, ran: Duration) {
        let mut shared = lock(&self.0);
        shared.running_since = Instant::now().checked_sub(ran);
        shared.hold.progress = Some(Progress {
            job,
            ran_ms: 0,
            step: None,
            has_succeeded: false,
        });
    }

    /// Records that the unit's command has ended. `is_recorded` says whether a later worker could
    /// still collect its files.
    pub fn end_command(&self, has_succeeded: bool, is_recorded: bool) {
        let mut shared = lock(&self.0);
        shared.hold.progress = shared.progress().map(|progress| Progress {
            has_succeeded,
            ..progress
        });
        shared.running_since = None;
        shared.can_be_handed_over = is_recorded;
    }

    /// Records the step that the attempt's metrics have reached.
    pub fn note_step(&self, step: u64) {
        let mut shared = lock(&self.0);
        shared.step_read = Instant::now();
        if let Some(progress) = &mut shared.hold.progress {
            progress.step = progress.step.max(Some(step));
        }
    }

    /// Prepares the attempt for a restart of the worker. An attempt that cannot be handed over is
    /// handed back to the pool instead.
    pub fn prepare_handover(&self, linger: Duration) {
        let shared = lock(&self.0);
        let can_go_on = shared.can_be_handed_over && shared.hold.review.is_none();
        shared.order(&Order::Linger(linger.as_millis() as u64));
        drop(shared);
        if !can_go_on {
            self.stop(Stop::HandBack);
        }
    }

    /// Whether a later worker could finish the attempt. It could not while the attempt is being
    /// stopped, since it would not know why.
    pub fn can_be_handed_over(&self) -> bool {
        let shared = lock(&self.0);
        shared.can_be_handed_over && (shared.stop.is_none() || !shared.is_at_work)
    }

    /// Returns what the next request to the coordinator is to say of the attempt.
    pub fn hold(&self) -> LeaseRenewal {
        let shared = lock(&self.0);
        let silent_s = if shared.keeper.is_some() {
            shared.last_output.elapsed().as_secs()
        } else {
            0
        };
        LeaseRenewal {
            silent_s,
            node: shared.hold.node.map(|news| NodeNews {
                is_handed_back: shared.stop == Some(Stop::HandBack),
                ..news
            }),
            progress: shared.progress(),
            ..shared.hold.clone()
        }
    }

    /// Has the keeper start `run`, unless the attempt has been stopped. Returns whether the command
    /// runs. An adopted keeper already runs it.
    pub fn start(&self, keeper: &Keeper, mut run: Run) -> io::Result<bool> {
        let mut shared = lock(&self.0);
        if keeper.is_adopted() {
            return Ok(true);
        }
        if shared.stop.is_some() {
            return Ok(false);
        }
        let has_handover = run.handover.is_some();
        run.lease_deadlines = shared.lease_deadlines;
        Keeper::order(&keeper.socket, &Order::Run(Box::new(run)))?;
        shared.can_be_handed_over = has_handover;
        shared.keeper = Some(keeper.socket.clone());
        shared.last_output = Instant::now();
        Ok(true)
    }

    /// Takes the keeper that runs the command of an earlier worker, and gives it this worker's `linger`.
    pub fn adopt(&self, keeper: &Keeper, linger: Duration) {
        let mut shared = lock(&self.0);
        shared.keeper = Some(keeper.socket.clone());
        shared.can_be_handed_over = true;
        shared.order(&Order::Linger(linger.as_millis() as u64));
    }

    /// Stops sending orders to the keeper, whose command has ended.
    pub fn disconnect_keeper(&self) {
        lock(&self.0).keeper = None;
    }

    /// Sends an order to the keeper, if a command runs.
    pub fn order(&self, order: &Order) {
        lock(&self.0).order(order);
    }

    /// Moves the deadlines of a unit with locks, whose lease now ends in `left`.
    pub fn renew(&self, left: Duration, lease_ms: u64) {
        let grace = self.grace();
        let kill_ms = os::monotonic_ms() + left.as_millis() as u64;
        let lease_deadlines = LeaseDeadlines {
            term_ms: kill_ms.saturating_sub((lease_ms / 4).min(grace.as_millis() as u64)),
            kill_ms,
        };
        let mut shared = lock(&self.0);
        shared.lease_deadlines = Some(lease_deadlines);
        shared.order(&Order::Renew(lease_deadlines));
    }

    /// Whether the lease of a unit with locks has been renewed at least once.
    pub fn is_renewed(&self) -> bool {
        lock(&self.0).lease_deadlines.is_some()
    }

    /// Records that the command has just printed something.
    pub fn note_output(&self) {
        lock(&self.0).last_output = Instant::now();
    }

    /// Adds a rung of `stop_early` to what is reported.
    pub fn add_rung(&self, rung: Rung) {
        lock(&self.0).hold.rungs.push(rung);
    }

    /// Adds a request for a review to what is reported, until it is answered.
    pub fn ask(&self, review: Review) {
        lock(&self.0).hold.review = Some(review);
    }

    /// Passes on the answer to the review with this number, if that review is still open.
    pub fn answer(&self, number: u32, response: Option<Response>) {
        let mut shared = lock(&self.0);
        if shared
            .hold
            .review
            .take_if(|review| review.number == number)
            .is_some()
        {
            shared.answer = Some(response);
            shared.last_output = Instant::now();
        }
    }

    /// Returns the answer to the open review once it has come. A review that did not pause the unit
    /// is answered with no response.
    pub fn take_answer(&self) -> Option<Option<Response>> {
        lock(&self.0).answer.take()
    }

    /// Changes what the attempt says of itself as one of several nodes.
    pub fn update_node(&self, change: impl FnOnce(&mut NodeNews)) {
        change(lock(&self.0).hold.node.get_or_insert_default());
    }

    /// Sets the round in which this node has last saved, together with the folder that it saved.
    pub fn set_saved_round(&self, saved: SavedRound, tree: Option<Hash>) {
        let hold = &mut lock(&self.0).hold;
        hold.node.get_or_insert_default().saved = Some(saved);
        hold.checkpoint = tree;
    }

    /// Takes in what the coordinator says of the other nodes.
    pub fn set_meeting(&self, meeting: Meeting) {
        lock(&self.0).meeting = Some(meeting);
    }

    /// Returns what is known of the other nodes, once all are prepared.
    pub fn meeting(&self) -> Option<Meeting> {
        lock(&self.0).meeting
    }

    /// Sets the uploaded checkpoint that is reported, or clears it.
    pub fn set_checkpoint(&self, tree: Option<Hash>) {
        lock(&self.0).hold.checkpoint = tree;
    }
}
