//! Counts the tokens and the money that the proposer and the director spend.
//!
//! Spending is known only when a turn has ended. Once a limit is reached no turn starts, and the
//! proposals that are under way are still measured. So a campaign can pass its limit by those.

use muster_proto::role::Spending;
use muster_proto::{Refusal, text};

use super::{Result, Search};

/// The receipts of the roles' turns that a campaign has counted.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Reports {
    /// The event of the newest one. Receipts are counted in the ledger's order.
    pub newest: u64,
    /// How many there are.
    pub count: u32,
    /// How many of them report no tokens.
    pub without_tokens: u32,
    /// How many of them report no cost.
    pub without_cost: u32,
}

impl Search {
    pub(super) fn record_spending(&mut self, receipt: u64, spent: Spending) -> Result {
        let reports = &mut self.reports;
        if receipt <= reports.newest {
            return Err(Refusal::wrong_state(
                format!("the receipt in event {receipt} is counted twice, or out of order"),
                "restore a backup",
            ));
        }
        reports.newest = receipt;
        reports.count += 1;
        reports.without_tokens += u32::from(spent.tokens.is_none());
        reports.without_cost += u32::from(spent.cost.is_none());
        self.cost.spent.add(spent);
        Ok(())
    }

    /// Describes the limit on tokens or on cost that has been reached, if one has.
    pub(super) fn spent_limit(&self) -> Option<String> {
        let budget = self.rules.budget;
        let spent = self.cost.spent;
        if let Some(limit) = budget.tokens
            && spent.tokens.unwrap_or_default() >= limit
        {
            return Some(text::count(limit, "token"));
        }
        let limit = budget.cost?;
        (spent.cost.unwrap_or_default() >= limit)
            .then(|| format!("{} in cost", text::figure(limit)))
    }
}
