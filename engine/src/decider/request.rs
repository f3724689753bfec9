//! Defines the [`Command`] trait, and the types that carry a command to the decider and hold back its reply until
//! the commit is durable.

use muster_proto::Refusal;
use muster_proto::ledger::Head;

use super::transaction::Transaction;

/// Something that the decider can be asked to do or to tell.
///
/// A command that refuses has changed nothing that is stored. A reply is held back until all that the
/// command could see is durable, so even a question never tells of something that a crash could undo.
pub trait Command: Send + 'static {
    /// What the sender gets back.
    type Reply: Send + 'static;

    /// Carries the command out.
    fn run(self, transaction: &mut Transaction) -> Result<Self::Reply, Refusal>;

    /// Adds the head of the ledger, as the commit has left it, to a reply that has a place for it.
    fn add_head(_reply: &mut Self::Reply, _head: Head) {}
}

/// Sends a reply, given the result of its commit.
type Answer = Box<dyn FnOnce(Result<Head, Refusal>)>;
/// Runs a command. It gets no transaction while the store does not work.
type Run = Box<dyn FnOnce(Result<&mut Transaction, &Refusal>) -> Answer + Send>;

/// A command of any type, together with the way back for its reply.
pub struct Request(Run);

impl Request {
    /// Wraps a command. `reply_to` is called once, unless the decider stops first.
    pub fn new<C: Command>(
        command: C,
        reply_to: impl FnOnce(Result<C::Reply, Refusal>) + Send + 'static,
    ) -> Request {
        Request(Box::new(move |transaction| {
            let result = match transaction {
                Ok(transaction) => command.run(transaction),
                Err(outage) => Err(outage.clone()),
            };
            Box::new(move |committed| reply_to(after_commit::<C>(result, committed)))
        }))
    }
}

fn after_commit<C: Command>(
    result: Result<C::Reply, Refusal>,
    committed: Result<Head, Refusal>,
) -> Result<C::Reply, Refusal> {
    let head = committed?;
    let mut reply = result?;
    C::add_head(&mut reply, head);
    Ok(reply)
}

/// The replies to the commands of one step, before the result of its commit is known.
pub struct HeldReplies(Vec<Answer>);

impl HeldReplies {
    /// Runs the requests, in order.
    pub fn of(
        requests: Vec<Request>,
        mut transaction: Result<&mut Transaction, &Refusal>,
    ) -> HeldReplies {
        let mut answers = Vec::with_capacity(requests.len());
        for Request(run) in requests {
            answers.push(run(transaction.as_deref_mut().map_err(|outage| *outage)));
        }
        HeldReplies(answers)
    }

    /// Makes them ready to be sent. If the commit has failed, each becomes that refusal.
    pub fn release(self, committed: Result<Head, Refusal>) -> Answers {
        Answers {
            answers: self.0,
            committed,
        }
    }
}

/// The replies to the commands of one step, which may now be sent.
#[must_use]
pub struct Answers {
    answers: Vec<Answer>,
    committed: Result<Head, Refusal>,
}

impl Answers {
    /// Sends each reply to whoever waits for it.
    pub fn send(self) {
        for answer in self.answers {
            answer(self.committed.clone());
        }
    }
}
