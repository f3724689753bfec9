//! The commands that add, remove and list the data sets that the pool stores.

use muster_proto::Refusal;
use muster_proto::access::Caller;
use muster_proto::data::{DataSet, DataSetChange, DataSetRow};

use crate::decider::request::Command;
use crate::decider::transaction::Transaction;

/// Gives a name to stored files.
pub struct StoreDataSet {
    /// Who asks.
    pub caller: Caller,
    /// The data set, all of whose files are stored.
    pub set: DataSet,
}

impl Command for StoreDataSet {
    type Reply = DataSetChange;

    fn run(self, transaction: &mut Transaction) -> Result<Self::Reply, Refusal> {
        transaction.queue().add_data_set(&self.caller, self.set)
    }
}

/// Removes a data set's name.
pub struct RemoveDataSet {
    /// Who asks.
    pub caller: Caller,
    /// The data set's name.
    pub name: String,
}

impl Command for RemoveDataSet {
    type Reply = DataSetChange;

    fn run(self, transaction: &mut Transaction) -> Result<Self::Reply, Refusal> {
        transaction
            .queue()
            .remove_data_set(&self.caller, &self.name)
    }
}

/// Lists the data sets.
pub struct ListDataSets;

impl Command for ListDataSets {
    type Reply = Vec<DataSetRow>;

    fn run(self, transaction: &mut Transaction) -> Result<Self::Reply, Refusal> {
        Ok(transaction.queue().data_sets())
    }
}
