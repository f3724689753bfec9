//! Runs the drivers of studies and campaigns. A driver advances its job in steps, called moves, which add or cancel
//! units. Each move is computed outside the decider's thread, and is then sent to the decider.
//!
//! A move depends only on the job and on stored files. Its own files are stored first. The decider applies the move
//! only if the job has not changed since the move was computed. After a crash the move is computed again.

mod moves;
mod schedule;
mod storage;

pub use moves::{MoveOrigin, first_move, make_move, read_job};
pub use schedule::start;
