//! Makes a change safe to repeat, by remembering its reply under an idempotency key.

use muster_proto::files::to_json;
use muster_proto::{Code, Hash, Refusal};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::decider::request::Command;
use crate::decider::transaction::Transaction;

/// Makes a change at most once for each key. A repeat gets the first reply.
pub struct Once<C> {
    /// The idempotency key. Without one, the change is made each time.
    pub key: Option<Hash>,
    /// The change.
    pub change: C,
}

impl<C: Command<Reply: Serialize + DeserializeOwned>> Command for Once<C> {
    type Reply = C::Reply;

    fn run(self, transaction: &mut Transaction) -> Result<Self::Reply, Refusal> {
        let Some(key) = self.key else {
            return self.change.run(transaction);
        };
        if let Some(reply) = earlier_reply(transaction, key)? {
            return Ok(reply);
        }
        let reply = self.change.run(transaction)?;
        transaction.commit.replies.insert(key, to_json(&reply));
        Ok(reply)
    }
}

/// Returns the reply to the change that had this idempotency key, if one was made.
pub struct GetEarlierReply<T> {
    key: Hash,
    reply: std::marker::PhantomData<T>,
}

impl<T> GetEarlierReply<T> {
    /// Asks for the reply under `key`.
    pub fn new(key: Hash) -> Self {
        GetEarlierReply {
            key,
            reply: std::marker::PhantomData,
        }
    }
}

impl<T: DeserializeOwned + Send + 'static> Command for GetEarlierReply<T> {
    type Reply = Option<T>;

    fn run(self, transaction: &mut Transaction) -> Result<Self::Reply, Refusal> {
        earlier_reply(transaction, self.key)
    }
}

fn earlier_reply<T: DeserializeOwned>(
    transaction: &Transaction,
    key: Hash,
) -> Result<Option<T>, Refusal> {
    let json = match transaction.commit.replies.get(&key) {
        Some(json) => Some(json.clone()),
        None => transaction.history.reply(key)?,
    };
    let Some(json) = json else { return Ok(None) };
    serde_json::from_slice(&json).map(Some).map_err(|error| {
        Refusal::new(
            Code::EvidenceAltered,
            format!("this change was made before, and its stored reply cannot be read: {error}"),
            "`muster status` shows its result",
        )
    })
}
