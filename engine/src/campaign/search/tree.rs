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

    /// Whether the candidate at index `index` is a pending idea that has no code yet.
    pub fn is_idea(&self, index: usize) -> bool {
        self.candidates[index].state == State::Pending && self.candidates[index].version.is_none()
    }

    /// `index` and its ancestors.
    fn path(&self, index: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(index), |&index| self.candidates[index].parent)
    }

    /// Whether a node takes no more children. That happens on a long plateau, once three of its
    /// children have been measured and discarded and none was kept.
    pub fn is_closed(&self, index: usize) -> bool {
        let children = || {
            self.candidates
                .iter()
                .filter(|child| child.parent == Some(index))
        };
        self.streak >= DEMANDING_STREAK
            && self.candidates[index].children as usize >= FRUITLESS_CHILDREN
            && children()
                .filter(|child| child.state == State::Discarded && child.score.is_some())
                .count()
                >= FRUITLESS_CHILDREN
            && children().all(|child| !matches!(child.state, State::Kept | State::Promoted))
    }

    fn is_at_depth_limit(&self, index: usize) -> bool {
        self.path(index).count() >= self.rules.max_depth as usize
    }

    /// Returns why a candidate may get no more children, if that is so.
    fn why_no_children(&self, index: usize) -> Option<String> {
        let key = &self.candidates[index].key;
        if self.candidates[index].state == State::Pruned {
            Some(format!("its parent {key} was pruned"))
        } else if self.is_closed(index) {
            Some(format!("its parent {key} is exhausted"))
        } else {
            None
        }
    }

    pub(super) fn checked_parent(&self, key: Option<&str>) -> Result<Option<usize>> {
        let Some(index) = key
            .filter(|key| *key != ROOT)
            .map(|key| self.find(key))
            .transpose()?
        else {
            return Ok(None);
        };
        let too_deep = self.is_at_depth_limit(index).then(|| {
            format!(
                "it would be deeper than the `max_depth` of {}",
                self.rules.max_depth
            )
        });
        self.why_no_children(index)
            .or(too_deep)
            .map_or(Ok(Some(index)), |why| {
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
            named.and_then(|index| {
                self.path(index)
                    .find(|&index| !self.is_at_depth_limit(index))
            }),
            named.and_then(|index| self.why_no_children(index)),
        )
    }

    pub(super) fn pending_leaf(&self, key: &str) -> Result<usize> {
        let index = self.find(key)?;
        let Candidate {
            state, children, ..
        } = self.candidates[index];
        if state == State::Pending
            && (children == 0 || !self.is_idea(index))
            && !self.is_busy(index)
        {
            Ok(index)
        } else {
            Err(Refusal::wrong_state(
                format!("{key} is no pending leaf: it is {state}, with {children} below it"),
                "`muster campaign brief` lists those that are",
            ))
        }
    }

    pub(super) fn add_candidate(&mut self, parent: Option<usize>, hypothesis: &str) -> usize {
        let key = match parent.map(|index| &mut self.candidates[index]) {
            Some(parent) => {
                parent.children += 1;
                format!("{}.{}", parent.key, parent.children)
            }
            None => {
                self.roots += 1;
                self.roots.to_string()
            }
        };
        let hypothesis = hypothesis.to_owned();
        let state = State::Pending;
        self.candidates.push(Candidate {
            key,
            parent,
            children: 0,
            hypothesis,
            state,
            reason: None,
            score: None,
            reference: None,
            origin: None,
            version: None,
            has_won: false,
            was_judged: false,
            is_dispatched: false,
            is_undecided: false,
            wanted_runs: 1,
            redoes: None,
            overrides_head: false,
            repairs: 0,
            failure: None,
            diff: None,
        });
        self.candidates.len() - 1
    }

    /// Gives a candidate its verdict. One that was not measured says nothing about a plateau.
    pub(super) fn conclude_candidate(
        &mut self,
        index: usize,
        state: State,
        why: String,
        trials: Vec<usize>,
    ) {
        self.active_candidates.remove(&index);
        self.decided_since_test += 1;
        self.director.has_news = true;
        match state {
            State::Kept => self.streak = 0,
            State::Discarded if !trials.is_empty() => self.streak += 1,
            _ => self.add_lesson(
                index,
                format!("{}: {why}", state.as_str().replace('_', " ")),
            ),
        }
        let candidate = &mut self.candidates[index];
        candidate.state = state;
        candidate.was_judged = !trials.is_empty();
        candidate.reason = Some(why.clone());
        candidate.is_undecided = false;
        self.record_verdict(
            state.as_str().parse().unwrap_or(VerdictKind::Discarded),
            &[index],
            why,
            trials,
        );
    }

    pub(super) fn add_lesson(&mut self, index: usize, lesson: String) {
        self.lessons
            .push((index, text::clip(&lesson, LESSON_BYTES)));
    }

    /// Returns the lessons of each node, followed by those of the root. Each list has the newest
    /// lessons of the node and its descendants that fit its size limit.
    pub fn lessons(&self) -> Vec<Vec<String>> {
        let root = self.candidates.len();
        let mut all = vec![Vec::new(); root + 1];
        let mut room = vec![NODE_BYTES; root];
        room.push(ROOT_BYTES);
        for (index, lesson) in self.lessons.iter().rev() {
            let lesson = format!("[{}] {lesson}", self.candidates[*index].key);
            for node in self.path(*index).chain([root]) {
                if room[node] >= lesson.len() {
                    all[node].push(lesson.clone());
                }
                room[node] = room[node].saturating_sub(lesson.len());
            }
        }
        all
    }

    /// Prunes the subtree at `top`. Kept candidates stay, since the head is built on them.
    pub(super) fn prune(&mut self, top: usize, why: &str) -> Result {
        let is_open = |index: &usize| {
            self.path(*index).any(|it| it == top)
                && !matches!(
                    self.candidates[*index].state,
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
        self.withdraw(|work| work.candidate.is_some_and(|index| pruned.contains(&index)));
        for &index in &pruned {
            self.active_candidates.remove(&index);
            let candidate = &mut self.candidates[index];
            candidate.state = State::Pruned;
            candidate.reason = Some(why.to_owned());
            candidate.is_undecided = false;
        }
        self.add_lesson(top, format!("pruned: {why}"));
        self.record_verdict(VerdictKind::Pruned, &pruned, why.to_owned(), Vec::new());
        Ok(())
    }
}
