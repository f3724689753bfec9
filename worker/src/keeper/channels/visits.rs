//! Who has worked in an attempt, for its receipt.

use std::collections::BTreeSet;

use muster_proto::channel::{Delivery, Exec, Target};
use muster_proto::{Timestamp, limits, text};

use crate::attempt::secrets::Masker;

/// The record of the channels that have been opened.
#[derive(Default)]
pub struct Visits {
    /// Whether anybody has attached to the unit's own command.
    pub has_attached: bool,
    pub execs: Vec<Exec>,
    /// What admins have done in a unit that is not theirs, besides `execs`.
    pub warnings: BTreeSet<String>,
}

impl Visits {
    /// Records that a channel to `target` has been opened. `secrets` are masked in its command.
    pub fn record(&mut self, delivery: &Delivery, target: &Target, secrets: &[String]) {
        let deed = match target {
            Target::Command { argv, .. } => {
                return self.record_exec(&delivery.caller, argv, secrets);
            }
            Target::Console { .. } => {
                self.has_attached = true;
                "attached to it"
            }
            Target::Port(_) => "forwarded a port from it",
        };
        if !delivery.is_owner {
            self.warnings
                .insert(format!("the admin {} {deed}", delivery.caller));
        }
    }

    fn record_exec(&mut self, caller: &str, argv: &[String], secrets: &[String]) {
        // Each word is masked before it is quoted, since quoting may split a secret.
        let shown = |word: &String| {
            let mut masked = Vec::new();
            Masker::for_text(secrets).feed(word.as_bytes(), true, &mut masked);
            text::shell_word(&String::from_utf8_lossy(&masked))
        };
        let words: Vec<String> = argv.iter().map(shown).collect();
        let mut command = text::clip(&words.join(" "), limits::EXEC_COMMAND_BYTES);
        let find = |execs: &[Exec], command: &str| {
            execs
                .iter()
                .position(|exec| exec.by == caller && exec.command == command)
        };
        if self.execs.len() >= limits::EXECS_LISTED && find(&self.execs, &command).is_none() {
            command.clear();
        }
        match find(&self.execs, &command) {
            Some(at) => self.execs[at].times = self.execs[at].times.saturating_add(1),
            None => self.execs.push(Exec {
                by: caller.to_owned(),
                command,
                at: Timestamp::now(),
                times: 1,
            }),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn commands_past_the_limit_are_still_counted() {
        let mut visits = Visits::default();
        for number in (0..limits::EXECS_LISTED + 5).chain([0]) {
            visits.record_exec("ada", &[format!("run{number}")], &[]);
        }
        assert_eq!(visits.execs.len(), limits::EXECS_LISTED + 1);
        assert_eq!(visits.execs[0].times, 2);
        let rest = &visits.execs[limits::EXECS_LISTED];
        assert_eq!((rest.command.as_str(), rest.times), ("", 5));
    }
}
