//! Decides when an interactive unit is warned of its end, and when it has been left for too long.

use std::time::Duration;

use muster_proto::text;

/// How long before its end a unit is warned. A short limit is warned of when a quarter of it is left.
const WARN_BEFORE: Duration = Duration::from_secs(300);

/// What is due.
#[derive(Debug, PartialEq)]
pub enum Due {
    Warning(String),
    /// Nobody has used the unit for its whole limit.
    End,
}

/// The two limits of an interactive unit, and which of them it has been warned of.
pub struct Countdown {
    time_limit: Option<Duration>,
    idle_limit: Duration,
    has_warned_of_time: bool,
    has_warned_of_idleness: bool,
}

impl Countdown {
    /// Returns the countdown of a unit that has just started.
    pub fn new(time_limit: Option<Duration>, idle_limit: Duration) -> Countdown {
        Countdown {
            time_limit,
            idle_limit,
            has_warned_of_time: false,
            has_warned_of_idleness: false,
        }
    }

    /// Returns what is due for a unit that has `time_left`, and has not been used for `idle`.
    pub fn check(&mut self, time_left: Option<Duration>, idle: Duration) -> Option<Due> {
        let is_near = |left: Duration, limit: Duration| left <= WARN_BEFORE.min(limit / 4);
        if let Some((left, limit)) = time_left.zip(self.time_limit)
            && is_near(left, limit)
            && !std::mem::replace(&mut self.has_warned_of_time, true)
        {
            let message = format!("this shell's time is up in {}", in_words(left));
            return Some(Due::Warning(message));
        }
        let left = self.idle_limit.saturating_sub(idle);
        let is_warning_due = is_near(left, self.idle_limit);
        let has_warned = std::mem::replace(&mut self.has_warned_of_idleness, is_warning_due);
        if is_warning_due && !has_warned {
            let message = format!(
                "this shell is not in use, and ends in {} unless you press a key",
                in_words(left)
            );
            return Some(Due::Warning(message));
        }
        left.is_zero().then_some(Due::End)
    }
}

fn in_words(time: Duration) -> String {
    text::duration(time.as_secs_f64().ceil() as u64 * 1_000)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn minutes(count: u64) -> Duration {
        Duration::from_secs(count * 60)
    }

    #[test]
    fn a_shell_is_warned_once_of_its_time_and_each_time_that_it_is_left() {
        let mut countdown = Countdown::new(Some(minutes(480)), minutes(60));
        let mut check = |left, idle| match countdown.check(Some(minutes(left)), minutes(idle)) {
            None => "nothing",
            Some(Due::Warning(message)) if message.contains("time is up") => "time",
            Some(Due::Warning(_)) => "idle",
            Some(Due::End) => "end",
        };
        let steps = [
            (400, 54),
            (399, 55),
            (398, 56),
            (397, 0),
            (5, 1),
            (4, 2),
            (3, 61),
            (3, 61),
        ];
        assert_eq!(
            steps.map(|(left, idle)| check(left, idle)),
            [
                "nothing", "idle", "nothing", "nothing", "time", "nothing", "idle", "end"
            ]
        );
    }
}
