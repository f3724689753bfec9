//! The commands that set, remove and list quotas.

use muster_proto::Refusal;
use muster_proto::quota::{QuotaChange, QuotaRow, RemoveQuota, SetQuota};

use crate::decider::request::Command;
use crate::decider::transaction::Transaction;

impl Command for SetQuota {
    type Reply = QuotaChange;

    fn run(self, transaction: &mut Transaction) -> Result<Self::Reply, Refusal> {
        transaction.queue().set_quota(self.owner, self.quota)
    }
}

impl Command for RemoveQuota {
    type Reply = QuotaChange;

    fn run(self, transaction: &mut Transaction) -> Result<Self::Reply, Refusal> {
        transaction.queue().remove_quota(self.owner)
    }
}

/// Lists the quotas that are set.
pub struct ListQuotas;

impl Command for ListQuotas {
    type Reply = Vec<QuotaRow>;

    fn run(self, transaction: &mut Transaction) -> Result<Self::Reply, Refusal> {
        Ok(transaction.queue().quotas())
    }
}
