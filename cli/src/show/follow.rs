//! Prints a unit's output as it is written. It follows the unit to its next attempt, and back to an earlier attempt
//! if that is reinstated.

use std::collections::BTreeMap;
use std::time::Duration;

use muster_client::log::{Log, Position};
use muster_proto::api::UnitState;
use muster_proto::{Code, Refusal};

use super::Stdout;

/// How often the pool is asked for news while no attempt is writing.
const POLL_INTERVAL: Duration = Duration::from_millis(200);

struct Follower<'a> {
    /// The log of whichever attempt is current.
    log: Log<'a>,
    /// For each attempt that has been followed, how many bytes of its output have been printed.
    printed: BTreeMap<u32, u64>,
    /// The attempt that was followed last, or 0.
    last_attempt: u32,
}

/// Prints the current attempt and those after it, until the unit has ended or its job has come to rest.
pub fn follow(log: Log<'_>) -> anyhow::Result<()> {
    log.client.retry_until(None);
    let mut follower = Follower {
        log,
        printed: BTreeMap::new(),
        last_attempt: 0,
    };
    follower.print(None, 0)?;
    while let Some(next) = follower.await_more()? {
        follower.announce(next.attempt);
        match follower.print(Some(next.attempt), next.offset) {
            // Its lease was given back before it started, and its number with it.
            Err(error) if is_not_found(&error) => {}
            printed => printed?,
        }
    }
    Ok(())
}

fn is_not_found(error: &anyhow::Error) -> bool {
    error
        .downcast_ref::<Refusal>()
        .is_some_and(|refusal| refusal.code == Code::NotFound)
}

impl Follower<'_> {
    /// Prints an attempt's output from `offset` on, until the attempt ends or another takes its place.
    fn print(&mut self, attempt: Option<u32>, offset: u64) -> anyhow::Result<()> {
        let log = Log {
            attempt,
            ..self.log
        };
        let end = log.copy(offset, &mut Stdout, &|| self.job_is_moving())?;
        let printed = self.printed.entry(end.attempt).or_default();
        *printed = end.offset.max(*printed);
        self.last_attempt = end.attempt;
        Ok(())
    }

    /// Waits until there is more to print, and returns where it begins. Returns `None` if no more can come.
    fn await_more(&mut self) -> Result<Option<Position>, Refusal> {
        loop {
            // Asked before the log, so that what was written just before the end is not missed.
            let may_go_on = self.job_is_moving() && self.unit_is_unfinished()?;
            let end = self.log.tail(0)?;
            let newest_followed = self.printed.keys().max().copied().unwrap_or(0);
            if end.attempt > newest_followed {
                return Ok(Some(Position {
                    attempt: newest_followed + 1,
                    offset: 0,
                }));
            }
            // Output of an earlier attempt has grown, so that attempt has been reinstated.
            let printed = self.printed.entry(end.attempt).or_default();
            if end.offset > *printed {
                // The new length is noted now, so that a log which cannot be read is not asked for again and again.
                let offset = std::mem::replace(printed, end.offset);
                return Ok(Some(Position {
                    attempt: end.attempt,
                    offset,
                }));
            }
            if !may_go_on {
                return Ok(None);
            }
            std::thread::sleep(POLL_INTERVAL);
        }
    }

    /// Says whose output follows, if that is not the attempt whose output came before.
    fn announce(&self, attempt: u32) {
        if attempt == self.last_attempt {
            return;
        }
        if self.printed.contains_key(&attempt) {
            errln!("--- attempt {attempt} is reinstated ---");
        } else {
            errln!("--- attempt {attempt} ---");
        }
    }

    fn job_is_moving(&self) -> bool {
        let status = self.log.client.status(self.log.job);
        status.is_ok_and(|status| !status.at_rest())
    }

    fn unit_is_unfinished(&self) -> Result<bool, Refusal> {
        let row = self.log.client.unit(self.log.job, self.log.unit)?;
        Ok(matches!(row.state, UnitState::Pending | UnitState::Running))
    }
}
