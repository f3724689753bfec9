//! What is sent and stored about the nodes of a multi-node unit. Each node is one worker's part of an attempt.

use serde::{Deserialize, Serialize};

use crate::WorkerName;
use crate::formats::receipt::{Log, Receipt};

/// A grant's place among the nodes of its attempt.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Node {
    /// The node's number, from 0.
    pub rank: u32,
    /// The address of node 0.
    pub master_address: String,
}

/// What a node says of itself in each heartbeat.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct NodeNews {
    /// A port that is free on its machine. It is named once the node is ready to start its command.
    pub port: Option<u16>,
    /// The highest barrier that it has reached in saving checkpoints.
    pub barrier: u64,
    /// The last round of saving in which its folder stood still.
    pub saved: Option<SavedRound>,
    /// Whether it is being handed back, so that the other nodes should save and stop too.
    pub is_handed_back: bool,
}

/// A node's result of one round of saving checkpoints.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SavedRound {
    /// The round's number.
    pub round: u64,
    /// Whether its folder held anything to resume from. If so, the renewal's `checkpoint` names that.
    pub has_files: bool,
    /// Whether its command has written any of that.
    pub has_written: bool,
}

/// What a node is told of the others, once all are ready to start their commands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Meeting {
    /// The port at which they meet on node 0.
    pub port: u16,
    /// How far they have come. It is absent until this start of the coordinator has heard them all.
    pub barriers: Option<Barriers>,
}

/// The barriers that the nodes of an attempt have reached.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Barriers {
    /// The highest that every node has reached.
    pub by_all: u64,
    /// The highest that any node has reached.
    pub by_any: u64,
}

/// How one node of an attempt has ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum NodeEnd {
    /// Its worker has reported it.
    Reported(Box<Receipt>),
    /// Its worker started nothing.
    Returned,
    /// Its lease was lost.
    Lost {
        /// How, for people.
        cause: String,
        /// Whether the unit may be to blame.
        counted: bool,
        /// What a later start of its worker has found on the disk. Only its checkpoint counts.
        salvaged: Option<Box<Receipt>>,
    },
}

impl NodeEnd {
    /// The node's own receipt, whether it was reported or salvaged.
    pub fn receipt(&self) -> Option<&Receipt> {
        match self {
            NodeEnd::Reported(receipt) => Some(receipt),
            NodeEnd::Returned => None,
            NodeEnd::Lost { salvaged, .. } => salvaged.as_deref(),
        }
    }

    /// How the node ended, in a few words.
    pub fn ending(&self) -> String {
        match self {
            NodeEnd::Reported(receipt) => receipt.ending(),
            NodeEnd::Returned => "did not start".to_owned(),
            NodeEnd::Lost { cause, .. } => cause.clone(),
        }
    }
}

/// What the receipt of a multi-node attempt says of one node.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NodeReceipt {
    /// Its worker.
    pub worker: WorkerName,
    /// The name of that worker's host.
    pub host: String,
    /// How it ended, in a few words.
    pub ending: String,
    /// The CPU time that its processes used.
    pub cpu_ms: u64,
    /// What its command printed.
    pub log: Option<Log>,
    /// What the plan's `setup` printed there.
    pub setup_log: Option<Log>,
}
