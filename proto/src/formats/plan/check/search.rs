//! Checks that a plan's search fits its units.

use super::{CheckError, refuse};
use crate::formats::limits;
use crate::formats::plan::{Cells, Plan};
use crate::formats::search::Search;

impl Plan {
    pub(super) fn check_search(&self, search: &Search, is_added: bool) -> Result<(), CheckError> {
        if is_added {
            return refuse(
                "search",
                "a search cannot be added to a job",
                "submit it as a job of its own",
            );
        }
        if self.director.is_some() || !self.fits(search) {
            return refuse(
                "search",
                "its search is malformed",
                "submit it with `muster`",
            );
        }
        Ok(())
    }

    fn fits(&self, search: &Search) -> bool {
        let cells_of = |id: &String, limit: u32| {
            let block = self.units.iter().find(|block| block.id == *id)?;
            block
                .cells
                .as_deref()
                .filter(|it| it.count() <= limit.into())
        };
        let Some(searched) = cells_of(&search.unit, limits::SEARCH_CELLS) else {
            return false;
        };
        let has_keys = |cells: &Cells| cells.keys().eq(search.space.keys());
        let confirms_soundly = search.confirm.iter().all(|confirm| {
            cells_of(&confirm.unit, limits::CONFIRMING_CELLS).is_some_and(has_keys)
                && confirm.unit != search.unit
                && !confirm.seeds.is_empty()
        });
        search.space.is_valid()
            && (search.space.dimensions.is_empty() || has_keys(searched))
            && confirms_soundly
    }
}
