//! The tree of a campaign's ideas and candidates: their keys, their lessons, and which may get
//! children.

use muster_proto::campaign::{ROOT, State, VerdictKind};
use muster_proto::{Refusal, text};

use super::{Candidate, Result, Search};

/// The number of candidates in a row without a keep after which the brief warns of a plateau.
pub const WARNING_STREAK: u32 = 3;
/// The number of candidates in a row without a keep after which the brief demands another family of
/// ideas.
pub const DEMANDING_STREAK: u32 = 5;
const FRUITLESS_CHILDREN: usize = 3;
/// The size limit of one lesson.
const LESSON_BYTES: usize = 600;
/// The size limit of all the lessons of one node.
const NODE_BYTES: usize = 2_000;
/// The size limit of all the lessons of the root.
const ROOT_BYTES: usize = 12_000;

impl Search {
    /// Returns the index of the candidate that has this key.
    pub fn find(&self, key: &str) -> Result<usize> {
        let unknown = || {
            Refusal::not_found(
                format!("the campaign has no candidate `{key}`"),
                "`muster campaign tree` lists them",
            )
        };
        self.candidates
            .iter()
            .position(|it| it.key == key)
            .ok_or_else(unknown)
    }

    /// Whether the candidate at index `at` is a pending idea that has no code yet.
    pub fn is_idea(&self, at: usize) -> bool {
        self.candidates[at].state == State::Pending && self.candidates[at].version.is_none()
    }

    /// `at` and its ancestors.
    fn path(&self, at: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(at), |&at| self.candidates[at].parent)
    }

    /// Whether a node takes no more children. That happens on a long plateau, once three of its
    /// children have been measured and discarded and none was kept.
    pub fn is_closed(&self, at: usize) -> bool {
        let children = || self.candidates.iter().filter(|it| it.parent == Some(at));
        self.streak >= DEMANDING_STREAK
            && self.candidates[at].children as usize >= FRUITLESS_CHILDREN
            && children()
                .filter(|it| it.state == State::Discarded && it.score.is_some())
                .count()
                >= FRUITLESS_CHILDREN
            && children().all(|it| !matches!(it.state, State::Kept | State::Promoted))
    }

    fn is_at_depth_limit(&self, at: usize) -> bool {
        self.path(at).count() >= self.rules.max_depth as usize
    }

    fn barred(&self, at: usize) -> Option<String> {
        let key = &self.candidates[at].key;
        let pruned = (self.candidates[at].state == State::Pruned)
            .then(|| format!("its parent {key} was pruned"));
        pruned.or_else(|| {
            self.is_closed(at)
                .then(|| format!("its parent {key} is exhausted"))
        })
    }

    pub(super) fn checked_parent(&self, key: Option<&str>) -> Result<Option<usize>> {
        let Some(at) = key
            .filter(|key| *key != ROOT)
            .map(|key| self.find(key))
            .transpose()?
        else {
            return Ok(None);
        };
        let too_deep = self.is_at_depth_limit(at).then(|| {
            format!(
                "it would be deeper than the `max_depth` of {}",
                self.rules.max_depth
            )
        });
        self.barred(at).or(too_deep).map_or(Ok(Some(at)), |why| {
            Err(Refusal::wrong_state(
                why,
                "give it another --parent, or none",
            ))
        })
    }

    /// Returns the parent for a proposal, and why that parent is barred, if it is. An unknown key
    /// means the root and a key that is too deep is moved up, so that the proposer's work is not
    /// lost.
    pub(super) fn nearest_parent(&self, key: Option<&str>) -> (Option<usize>, Option<String>) {
        let named = key.and_then(|key| self.find(key).ok());
        (
            named.and_then(|at| self.path(at).find(|&at| !self.is_at_depth_limit(at))),
            named.and_then(|at| self.barred(at)),
        )
    }

    pub(super) fn pending_leaf(&self, key: &str) -> Result<usize> {
        let at = self.find(key)?;
        let Candidate {
            state, children, ..
        } = self.candidates[at];
        match state == State::Pending && (children == 0 || !self.is_idea(at)) && !self.is_busy(at) {
            true => Ok(at),
            false => Err(Refusal::wrong_state(
                format!("{key} is no pending leaf: it is {state}, with {children} below it"),
                "`muster campaign brief` lists those that are",
            )),
        }
    }

    pub(super) fn add_node(&mut self, parent: Option<usize>, hypothesis: &str) -> usize {
        let key = match parent.map(|at| &mut self.candidates[at]) {
            Some(parent) => {
                parent.children += 1;
                format!("{}.{}", parent.key, parent.children)
            }
            None => {
                self.roots += 1;
                self.roots.to_string()
            }
        };
        let (reason, score, reference, origin, version, has_won, is_dispatched, is_undecided) =
            Default::default();
        let hypothesis = hypothesis.to_owned();
        let state = State::Pending;
        self.candidates.push(Candidate {
            key,
            parent,
            children: 0,
            hypothesis,
            state,
            reason,
            score,
            reference,
            origin,
            version,
            has_won,
            is_dispatched,
            is_undecided,
            wanted_runs: 1,
        });
        self.candidates.len() - 1
    }

    /// Gives a candidate its verdict. One that was not measured says nothing about a plateau.
    pub(super) fn decide(&mut self, at: usize, state: State, why: String, trials: Vec<usize>) {
        self.active.remove(&at);
        self.since_test += 1;
        match state {
            State::Kept => self.streak = 0,
            State::Discarded if !trials.is_empty() => self.streak += 1,
            _ => self.learn(at, format!("{}: {why}", state.as_str().replace('_', " "))),
        }
        let candidate = &mut self.candidates[at];
        candidate.state = state;
        candidate.reason = Some(why.clone());
        candidate.is_undecided = false;
        self.rule(
            state.as_str().parse().unwrap_or(VerdictKind::Discarded),
            &[at],
            why,
            trials,
        );
    }

    pub(super) fn learn(&mut self, at: usize, lesson: String) {
        self.lessons.push((at, text::clip(&lesson, LESSON_BYTES)));
    }

    /// Returns the lessons of each node, followed by those of the root. Each list has the newest
    /// lessons of the node and its descendants that fit its size limit.
    pub fn lessons(&self) -> Vec<Vec<String>> {
        let root = self.candidates.len();
        let mut all = vec![Vec::new(); root + 1];
        let mut room = vec![NODE_BYTES; root];
        room.push(ROOT_BYTES);
        for (at, lesson) in self.lessons.iter().rev() {
            let lesson = format!("[{}] {lesson}", self.candidates[*at].key);
            for node in self.path(*at).chain([root]) {
                all[node].extend((room[node] >= lesson.len()).then(|| lesson.clone()));
                room[node] = room[node].saturating_sub(lesson.len());
            }
        }
        all
    }

    /// Prunes the subtree at `top`. Kept candidates stay, since the head is built on them.
    pub(super) fn prune(&mut self, top: usize, why: &str) -> Result {
        let is_open = |at: &usize| {
            self.path(*at).any(|it| it == top)
                && !matches!(
                    self.candidates[*at].state,
                    State::Kept | State::Promoted | State::Pruned
                )
        };
        let pruned: Vec<usize> = (top..self.candidates.len()).filter(is_open).collect();
        if pruned.is_empty() {
            return Err(Refusal::wrong_state(
                format!(
                    "{} is {}, and nothing below it is left to prune",
                    self.candidates[top].key, self.candidates[top].state
                ),
                "`muster campaign decide JOB KEY discard` undoes a keep, and `rewind` goes back to a promoted candidate",
            ));
        }
        self.withdraw(|work| work.candidate.is_some_and(|at| pruned.contains(&at)));
        for &at in &pruned {
            self.active.remove(&at);
            let candidate = &mut self.candidates[at];
            candidate.state = State::Pruned;
            candidate.reason = Some(why.to_owned());
            candidate.is_undecided = false;
        }
        self.learn(top, format!("pruned: {why}"));
        self.rule(VerdictKind::Pruned, &pruned, why.to_owned(), Vec::new());
        Ok(())
    }
}
