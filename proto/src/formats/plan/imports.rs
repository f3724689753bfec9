//! The name by which a plan needs units of another job, such as `j3/train` or `j3/train.0`.

use crate::JobId;

/// Splits a need into the job that it names and that job's unit or matrix. A need in the plan's own job has no `/`.
/// A job's name may have one too, so the last counts.
pub fn split_need(need: &str) -> Option<(&str, &str)> {
    need.rsplit_once('/')
}

/// Does the same for a need of a resolved plan, which names the job by its id.
pub fn imported_need(need: &str) -> Option<(JobId, &str)> {
    let (job, unit) = split_need(need)?;
    Some((job.parse().ok()?, unit))
}
