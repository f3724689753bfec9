//! The client's end of a [channel](muster_proto::channel). It keeps its place in each stream, and repeats a call
//! until it is answered, so that an outage loses no byte and doubles none.

use std::time::{Duration, Instant};

use muster_proto::channel::{Action, Answer, Call, Exit, Opened, Stream, Target};
use muster_proto::{Code, JobId, Refusal, limits, wire};

use super::{Client, RETRY_PERIOD_WHILE_WAITING, response};

const RETRY_PAUSE: Duration = Duration::from_millis(100);
/// A call that has had no answer for this long is repeated on another connection. The coordinator gives up sooner.
const CALL_TIMEOUT: Duration = Duration::from_millis(limits::CALL_WAIT_MS + 10_000);
/// How long a client that is leaving tries to say so.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);

/// A channel to a unit's running attempt. Each thread that uses it has a clone.
#[derive(Clone)]
pub struct Channel {
    client: Client,
    route: String,
    number: u64,
}

/// The next bytes of one of a channel's outputs.
pub struct Output {
    /// How many bytes before them were dropped, while nobody was reading.
    pub skipped: u64,
    /// The bytes.
    pub bytes: Vec<u8>,
    /// Present if the output ends with them.
    pub end: Option<Exit>,
}

impl Channel {
    /// Returns a channel to a unit, which is yet to be opened.
    pub fn new(client: &Client, job: JobId, unit: &str) -> Result<Channel, Refusal> {
        let client = client.clone();
        client.response_timeout.set(Some(CALL_TIMEOUT));
        Ok(Channel {
            client,
            route: format!("/jobs/{job}/units/{unit}/channel"),
            number: getrandom::u64().map_err(response::unreadable)?,
        })
    }

    /// Leads the channel to one node of a multi-node unit, in place of node 0.
    pub fn to_node(mut self, node: u32) -> Channel {
        self.route += &format!("/{node}");
        self
    }

    /// Tries once to connect the channel. Gives nothing if the attempt's command does not run at this moment.
    pub fn open(&self, target: &Target) -> Result<Option<Opened>, Refusal> {
        match self.call_once(&Action::Open(target.clone()), &[])?.0 {
            Answer::Opened(opened) => Ok(Some(opened)),
            Answer::NotRunning => Ok(None),
            other => Err(unexpected(&other)),
        }
    }

    /// Waits a while for output from `offset` on, and moves that past what has come.
    /// `on_outage` is called once if the pool does not answer.
    pub fn read(
        &self,
        stream: Stream,
        offset: &mut u64,
        on_outage: &dyn Fn(&Refusal),
    ) -> Result<Output, Refusal> {
        let action = Action::Read {
            stream,
            offset: *offset,
        };
        match self.call(&action, &[], on_outage)? {
            (Answer::Output { offset: start, end }, bytes) => {
                let skipped = start.saturating_sub(*offset);
                *offset = start + bytes.len() as u64;
                Ok(Output {
                    skipped,
                    bytes,
                    end,
                })
            }
            (other, _) => Err(unexpected(&other)),
        }
    }

    /// Sends input that begins at `offset`, waits until all of it has been taken, and moves `offset` past it.
    pub fn write(&self, offset: &mut u64, mut bytes: &[u8], is_last: bool) -> Result<(), Refusal> {
        loop {
            let part = &bytes[..bytes.len().min(limits::CHANNEL_PART_BYTES)];
            let action = Action::Write {
                offset: *offset,
                is_last: is_last && part.len() == bytes.len(),
            };
            let taken = match self.call(&action, part, &|_| {})?.0 {
                Answer::Written(end) => (end.saturating_sub(*offset) as usize).min(part.len()),
                other => return Err(unexpected(&other)),
            };
            *offset += taken as u64;
            bytes = &bytes[taken..];
            if bytes.is_empty() {
                return Ok(());
            }
        }
    }

    /// Carries out an action whose answer says nothing, such as a change of the terminal's size.
    pub fn tell(&self, action: &Action) -> Result<(), Refusal> {
        self.call(action, &[], &|_| {}).map(drop)
    }

    /// Gives the channel up. If the pool does not hear that, the keeper closes the channel later.
    pub fn close(self) {
        self.client.retry_period.set(CLOSE_TIMEOUT);
        self.client.response_timeout.set(Some(CLOSE_TIMEOUT));
        self.call_once(&Action::Close, &[]).ok();
    }

    /// Repeats a call while the coordinator or the worker is away, or the attempt is between two workers.
    fn call(
        &self,
        action: &Action,
        bytes: &[u8],
        on_outage: &dyn Fn(&Refusal),
    ) -> Result<(Answer, Vec<u8>), Refusal> {
        let started = Instant::now();
        let mut has_reported = false;
        loop {
            let may_wait = started.elapsed() < RETRY_PERIOD_WHILE_WAITING;
            match self.call_once(action, bytes) {
                Ok((Answer::NotRunning, _)) if may_wait => {}
                Err(refusal) if may_wait && refusal.code == Code::Unavailable => {
                    if !std::mem::replace(&mut has_reported, true) {
                        on_outage(&refusal);
                    }
                }
                answered => return answered,
            }
            std::thread::sleep(RETRY_PAUSE);
        }
    }

    fn call_once(&self, action: &Action, bytes: &[u8]) -> Result<(Answer, Vec<u8>), Refusal> {
        let call = Call {
            channel: self.number,
            action: action.clone(),
        };
        let frame = wire::encode(&call, bytes);
        let client = &self.client;
        let send = |url| client.prepare(client.agent.post(url)).send(&frame[..]);
        let body = response::bytes(client.call(&self.route, send)?)?;
        let (answer, bytes) = wire::decode::<Result<Answer, Refusal>>(&body)?;
        Ok((answer?, bytes.to_vec()))
    }
}

fn unexpected(answer: &Answer) -> Refusal {
    Refusal::wrong_state(
        format!("the unit does not answer as it should: {answer:?}"),
        "see its worker's log",
    )
}
