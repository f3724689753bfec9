//! Works out the moves of jobs' drivers, away from the decider, and has it make them.
//!
//! A move is a function of the job and of stored files. Its files are stored first, and it is made only
//! if the job's state is still the one from which it was worked out. After a crash the job is due again.

mod moves;
mod schedule;
mod storage;

pub use moves::{MoveOrigin, first_move, make_move, read_job};
pub use schedule::start;
