//! The decider: the step from a batch of commands to one commit and its effects.
//!
//! The coordinator runs it on one thread, and the simulation runs the same code. It reads the past
//! through [`History`], and writes nothing itself. The caller repeats these steps:
//!
//! 1. [`Decider::step`] runs the waiting [commands] against the queue.
//! 2. The caller makes the step's [`Commit`] durable.
//! 3. [`Step::finish`] returns the [`Effects`] and the [`Answers`]. Neither exists before that, so
//!    nobody can hear of a decision that a crash would undo.
//!
//! If a commit fails, every command of its step is refused. The commit may have been durable all the
//! same, so the decider forgets its state, and reads it back from the history after a pause.

pub mod commands;
mod commit;
mod config;
mod effects;
mod history;
mod loaded_jobs;
mod memory;
mod request;
mod shells;
mod step;
mod transaction;

pub use commit::{Commit, JobRow, LedgerLine};
pub use config::{Config, Time};
pub use effects::{Effects, EndedAttempt, Notice};
pub use history::{History, ReplayedJob, StoredPool};
pub use request::{Answers, Command, Request};
pub use shells::restore_secrets;
pub use step::{Decider, Step};
pub use transaction::Transaction;
