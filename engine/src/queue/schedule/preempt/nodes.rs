//! Finds room for all the nodes of a waiting unit, or pre-empts nothing for it.
//!
//! Its promises are not renewed one by one, since a part of them would keep GPUs idle for a unit that cannot start.
//! Each tick finds them all again, in the room that the victims are leaving.

use muster_proto::Token;

use super::{Candidate, Claim, Planner};

impl<'a> Planner<'a> {
    /// Gives each node of a unit room on one of the workers of `claims`, and returns whether there is enough.
    pub(super) fn find_room_for_nodes(
        &mut self,
        candidate: Candidate<'a>,
        claims: &[Claim<'a>],
    ) -> bool {
        let with_victims = claims.iter().filter_map(|claim| {
            let victims = match self.place(claim, &[]) {
                Some(_) => Vec::new(),
                None => self.choose_victims(claim)?,
            };
            self.queue
                .has_enough_peers(claim.worker, &candidate)
                .then_some((claim, victims))
        });
        let mut options: Vec<(&Claim<'a>, Vec<Token>)> = with_victims.collect();
        options.sort_by_cached_key(|(claim, victims)| self.cost(claim, victims));
        let group_of = |first: &Claim<'_>| {
            let near = options
                .iter()
                .filter(|(it, _)| self.queue.share_a_network(first.worker, it.worker));
            let group = Vec::from_iter(near.take(candidate.nodes()));
            (group.len() == candidate.nodes()).then_some(group)
        };
        let Some(group) = options.iter().find_map(|(claim, _)| group_of(claim)) else {
            return false;
        };
        let needs_promises = group
            .iter()
            .any(|(claim, victims)| !victims.is_empty() || self.rooms[claim.worker].is_clearing);
        for (claim, victims) in &group {
            self.take_room(claim, victims, needs_promises);
        }
        self.note_served(group[0].0);
        true
    }
}
