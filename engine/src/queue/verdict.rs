//! Decides what a receipt means for its unit: done, failed, blocked or to be tried again.

use muster_proto::attention::{Action, Response};
use muster_proto::ledger::{RetryVram, Verdict};
use muster_proto::receipt::{Outcome, Receipt};
use muster_proto::{Token, limits, text};

use super::Queue;
use super::job::StopCause;
use super::state::Restriction;

/// The verdict on a receipt, with its reason.
pub(super) struct Judgement {
    pub verdict: Verdict,
    /// The reason that `muster why` shows.
    pub reason: Option<String>,
    /// Whether the failure is held against the attempt's GPU, and not against its unit or its
    /// worker.
    pub blames_card: bool,
}

impl Queue {
    /// Decides the verdict on a receipt. `card_verdict` is the verdict to give if the attempt's GPU
    /// may be to blame.
    pub(super) fn judge(
        &self,
        token: Token,
        receipt: &Receipt,
        card_verdict: Option<(Verdict, String)>,
    ) -> Judgement {
        let (tracked, leased) = self.leased(token);
        let worker = &self.lease_of(token).worker;
        let ending = receipt.ending();
        let history = self.loaded(tracked.job).history(tracked.unit);
        let without_reason = |verdict| Judgement {
            verdict,
            reason: None,
            blames_card: false,
        };
        let (verdict, reason) = match (&leased.stop_cause, receipt.outcome) {
            (Some(StopCause::Cancelled), _) => return without_reason(Verdict::Void),
            _ if let Some(Response {
                action: Action::Abort,
                message,
            }) = &leased.response =>
            {
                (
                    Verdict::Failed,
                    format!(
                        "aborted at its review{}{message}",
                        if message.is_empty() { "" } else { ": " }
                    ),
                )
            }
            (_, Outcome::Escalated) => (Verdict::Blocked, ending),
            (_, Outcome::Succeeded) => return without_reason(Verdict::Done),
            (Some(StopCause::Outranked(reason)), _) => (Verdict::Skipped, reason.clone()),
            // Another attempt would be a new shell, which holds GPUs that nobody has asked for.
            _ if leased.spec.interactive && receipt.has_run() => (Verdict::Failed, ending),
            (_, Outcome::HandedBack | Outcome::Stopped)
                if let Some(reason) = &leased.preemption =>
            {
                (Verdict::HandedBack, reason.clone())
            }
            (_, Outcome::HandedBack | Outcome::Stopped)
                if history.hand_backs < limits::HAND_BACKS || receipt.has_saved_progress() =>
            {
                let cause = receipt.error.as_ref().map(|error| format!(": {error}"));
                let reason = format!("handed back by {worker}{}", cause.unwrap_or_default());
                (Verdict::HandedBack, reason)
            }
            (_, Outcome::HandedBack | Outcome::Stopped) => (
                Verdict::Blocked,
                format!("handed back {} times without finishing", limits::HAND_BACKS),
            ),
            _ if let Some((verdict, reason)) = card_verdict => {
                return Judgement {
                    verdict,
                    reason: Some(reason),
                    blames_card: true,
                };
            }
            _ => self.judge_failure(token, receipt),
        };
        Judgement {
            verdict,
            reason: Some(reason),
            blames_card: false,
        }
    }

    /// Decides whether a failure that is not a GPU's fault counts against its unit, and whether the
    /// unit is tried again. Returns the verdict and its reason.
    fn judge_failure(&self, token: Token, receipt: &Receipt) -> (Verdict, String) {
        let (tracked, leased) = self.leased(token);
        let lease = self.lease_of(token);
        let worker = &lease.worker;
        let ending = receipt.ending();
        let history = self.loaded(tracked.job).history(tracked.unit);
        let has_free_attempts = history.free_attempts < limits::FREE_ATTEMPTS;
        let is_quarantined = matches!(
            self.state.pool.workers[worker].restriction,
            Some(Restriction::Quarantined { .. })
        );
        let was_sharing = receipt.gpus.iter().any(|gpu| gpu.shared);
        match receipt.outcome {
            Outcome::Fault if !has_free_attempts => (
                Verdict::Blocked,
                format!(
                    "machines failed it {} times, last {worker}: {ending}",
                    limits::FREE_ATTEMPTS
                ),
            ),
            Outcome::Fault => (
                Verdict::Elsewhere,
                format!("a fault of {worker}, not of the unit: {ending}"),
            ),
            Outcome::OutOfVram
                if was_sharing && history.retry_vram != Some(RetryVram::WholeGpu) =>
            {
                retry_with_more_vram(history.retry_vram, lease.vram_mib, receipt)
            }
            _ if has_free_attempts && is_quarantined => (
                Verdict::Again,
                format!("{ending} on {worker}, which is quarantined"),
            ),
            _ if has_free_attempts
                && self.should_probe_worker(worker, tracked.job, tracked.unit, &lease.gpus) =>
            {
                (
                    Verdict::Elsewhere,
                    format!("{ending} on {worker}, like the units before it there"),
                )
            }
            _ if history.failures < leased.spec.retries => (
                Verdict::Retry,
                format!(
                    "{ending}; retry {} of {}",
                    history.failures + 1,
                    leased.spec.retries
                ),
            ),
            _ if receipt.resumed_from.is_some() => (
                Verdict::Failed,
                format!(
                    "{ending}, after it resumed from a checkpoint (`retry --drop-checkpoint` starts afresh)"
                ),
            ),
            _ => (Verdict::Failed, ending),
        }
    }
}

/// Gives a unit more GPU memory after it ran out: twice as much the first time, and the whole GPU
/// the second.
fn retry_with_more_vram(
    before: Option<RetryVram>,
    share_mib: Option<u64>,
    receipt: &Receipt,
) -> (Verdict, String) {
    let used_mib = receipt
        .gpus
        .iter()
        .filter_map(|gpu| gpu.peak_vram_mib)
        .max();
    let (room, amount) = match (before, share_mib.max(used_mib)) {
        (None, Some(mib)) => (RetryVram::Mib(mib * 2), text::mib(mib * 2)),
        _ => (RetryVram::WholeGpu, "a GPU to itself".to_owned()),
    };
    (
        Verdict::MoreRoom(room),
        format!("ran out of GPU memory while sharing, so it gets {amount}"),
    )
}
