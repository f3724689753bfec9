//! Serves workers over NATS: answers their requests, and publishes offers and wake-ups.
//!
//! The coordinator also pings itself here, to check that NATS delivers its messages and that no other coordinator
//! serves the pool.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use async_nats::{Client, HeaderMap, Message, Subscriber};
use futures_util::StreamExt;
use muster_engine::decider::Notice;
use muster_engine::decider::commands::RecordPing;
use muster_engine::fence::{Fence, PingMeaning, Rival};
use muster_engine::queue::ping_period;
use muster_proto::files::to_json;
use muster_proto::subjects::{EPOCH_HEADER, Subjects};
use muster_proto::wire::{self, Request};
use muster_proto::{Refusal, WorkerName, limits};
use tokio::sync::{Semaphore, mpsc, watch};

use super::requests::{self, IN_FLIGHT};
use super::transfers::{Transfers, is_heartbeat};
use super::{epoch, streams};
use crate::pool::Pool;

/// The name under which a coordinator that is starting asks whether there is another.
const PROBE: &str = "coordinator";

/// Makes sure that no other coordinator serves this pool, and answers its workers from now on.
pub async fn serve(
    pool: Arc<Pool>,
    notices: mpsc::Receiver<Notice>,
    client: Client,
    connections: watch::Receiver<u64>,
    transfers_client: Client,
    subjects: Subjects,
) -> anyhow::Result<()> {
    epoch::refuse_replaced(&pool.home)?;
    refuse_unfit_server(&client, &subjects).await?;
    streams::keep(pool.clone(), client.clone(), connections, subjects.clone()).await?;
    let fence = Fence::new(
        pool.key,
        epoch::take_next(&pool.home)?,
        pool.settings.lease_ms,
    );
    let pings = client.subscribe(subjects.ping()).await?;
    // A stalled predecessor then finds this ping before any request that both of them got.
    client
        .publish(subjects.ping(), fence.ping(0).into())
        .await?;
    let requests = client.subscribe(subjects.all_requests()).await?;
    client.flush().await?;
    let (echoes, echoed) = watch::channel(0);
    let responder = Responder {
        fence,
        connections: connection_count(&client),
        echoes,
        pool: pool.clone(),
        subjects: subjects.clone(),
        client: client.clone(),
        room: Arc::new(Semaphore::new(IN_FLIGHT)),
        transfers: Transfers::start()?,
        transfers_client,
    };
    tokio::spawn(responder.answer_all(requests, pings));
    tokio::spawn(ping(pool, client.clone(), subjects.ping(), fence, echoed));
    tokio::spawn(publish(notices, client, subjects));
    Ok(())
}

async fn refuse_unfit_server(client: &Client, subjects: &Subjects) -> anyhow::Result<()> {
    if client.server_info().max_payload < 2 * limits::PART_BYTES {
        let message = "this nats-server's `max_payload` is below its default of 1 MiB";
        return Err(
            Refusal::bad_input(message, "remove that setting from its configuration").into(),
        );
    }
    let hello = async_nats::Request::new().payload(wire::encode(&Request::Hello, &[]).into());
    let probe = subjects.request(&PROBE.parse().map_err(anyhow::Error::msg)?);
    if client
        .send_request(probe, hello.timeout(Some(Duration::from_secs(1))))
        .await
        .is_ok()
    {
        return Err(epoch::taken(subjects).into());
    }
    Ok(())
}

/// Answers workers' requests. Heartbeats and transfers share a subject, and from here on nothing else.
struct Responder {
    pool: Arc<Pool>,
    fence: Fence,
    /// How often the client had connected when the fence was last told.
    connections: u64,
    /// Gets the number of each of its own pings that comes back.
    echoes: watch::Sender<u64>,
    subjects: Subjects,
    client: Client,
    /// The room for heartbeats.
    room: Arc<Semaphore>,
    transfers: Transfers,
    transfers_client: Client,
}

impl Responder {
    /// Answers until another coordinator takes over.
    async fn answer_all(mut self, mut requests: Subscriber, mut pings: Subscriber) {
        let rival = loop {
            tokio::select! {
                // Pings come first, so that no request that arrived after a successor's ping is answered.
                biased;
                Some(ping) = pings.next() => {
                    if let Some(rival) = self.read_ping(&ping) {
                        break rival;
                    }
                }
                Some(request) = requests.next() => {
                    if let Some(rival) = self.listen_after_reconnection(&mut pings).await {
                        break rival;
                    }
                    self.start_answer(request).await;
                }
                else => return,
            }
        };
        self.give_way(rival);
    }

    fn read_ping(&mut self, ping: &Message) -> Option<Rival> {
        self.notice_reconnection();
        match self.fence.read_ping(&ping.payload, Instant::now()) {
            PingMeaning::GiveWay(rival) => return Some(rival),
            PingMeaning::Echo(number) => drop(self.echoes.send_replace(number)),
            PingMeaning::Nothing => {}
        }
        None
    }

    /// Reads only pings, for as long as the fence keeps requests waiting.
    async fn listen_after_reconnection(&mut self, pings: &mut Subscriber) -> Option<Rival> {
        self.notice_reconnection();
        while let Some(until) = self.fence.listens_until(Instant::now()) {
            let ping = tokio::time::timeout_at(until.into(), pings.next())
                .await
                .ok()??;
            if let Some(rival) = self.read_ping(&ping) {
                return Some(rival);
            }
        }
        None
    }

    fn notice_reconnection(&mut self) {
        let connections = connection_count(&self.client);
        if connections != self.connections {
            self.connections = connections;
            self.fence.note_reconnection(Instant::now());
        }
    }

    /// The store is closed first, so that nothing more is acknowledged, to a worker or to a user.
    fn give_way(&self, rival: Rival) {
        self.pool.store.close();
        self.pool.fenced.send_replace(Some(epoch::give_way(
            rival,
            &self.pool.home,
            &self.subjects,
        )));
    }

    async fn start_answer(&self, request: Message) {
        let Some(reply) = request.reply else { return };
        let Some(worker) = Subjects::sender(&request.subject) else {
            return;
        };
        if !self.may_answer_at(&reply, &worker) || self.is_behind(request.headers.as_ref()) {
            return;
        }
        // That name would get the environments of the user's shells.
        if self.pool.is_local && worker.as_str() == muster_engine::LOCAL_WORKER {
            return;
        }
        let pool = self.pool.clone();
        if is_heartbeat(&request.payload) {
            let client = self.client.clone();
            let mut headers = HeaderMap::new();
            headers.insert(EPOCH_HEADER, self.fence.epoch().number.to_string());
            let permit = self.room.clone().acquire_owned().await;
            tokio::spawn(async move {
                let answer = requests::answer(pool, worker, request.payload).await;
                warn_if_unsent(
                    client
                        .publish_with_headers(reply, headers, answer.into())
                        .await,
                );
                drop(permit);
            });
        } else {
            let client = self.transfers_client.clone();
            let answer = self.transfers.clone().answer(pool, worker, request.payload);
            tokio::spawn(async move {
                warn_if_unsent(client.publish(reply, answer.await.into()).await)
            });
        }
    }

    /// Whether the worker that sent these headers follows a later coordinator.
    fn is_behind(&self, headers: Option<&HeaderMap>) -> bool {
        let named = headers.and_then(|headers| headers.get(EPOCH_HEADER)?.as_str().parse().ok());
        named.is_some_and(|epoch| self.fence.is_behind(epoch))
    }

    /// NATS lets a sender name any subject for the answer, which would go out with the coordinator's rights.
    fn may_answer_at(&self, reply: &str, worker: &WorkerName) -> bool {
        let is_below = |inbox: String| {
            reply
                .strip_prefix(&inbox[..])
                .is_some_and(|rest| rest.starts_with('.'))
        };
        let is_probe = worker.as_str() == PROBE && is_below(self.subjects.coordinator_inbox());
        is_probe || is_below(self.subjects.inbox(worker))
    }
}

/// The client counts a connection before it reads from it. Its events come later than that.
fn connection_count(client: &Client) -> u64 {
    client.statistics().connects.load(Ordering::Relaxed)
}

fn warn_if_unsent(sent: Result<(), async_nats::PublishError>) {
    if let Err(error) = sent {
        tracing::warn!("an answer was not sent: {error}");
    }
}

/// One ping is on its way at a time, so that a backlog of them cannot pass for good hearing.
async fn ping(
    pool: Arc<Pool>,
    client: Client,
    subject: String,
    fence: Fence,
    mut echoed: watch::Receiver<u64>,
) {
    let period = ping_period(pool.settings.lease_ms);
    for number in 1.. {
        let echo = async {
            client
                .publish(subject.clone(), fence.ping(number).into())
                .await
                .ok()?;
            echoed.wait_for(|echo| *echo == number).await.ok()?;
            Some(())
        };
        if let Ok(Some(())) = tokio::time::timeout(period * 3, echo).await {
            // A store that refuses is a gap like any other: no lease time passes.
            pool.decider.ask(RecordPing).await.ok();
        }
        tokio::time::sleep(period).await;
    }
}

async fn publish(mut notices: mpsc::Receiver<Notice>, client: Client, subjects: Subjects) {
    while let Some(notice) = notices.recv().await {
        let (subject, payload) = match notice {
            Notice::Offer(offer) => (subjects.offer(&offer.kind, &offer.shape), to_json(&offer)),
            Notice::Wake(worker) => (subjects.wake(&worker), Vec::new()),
        };
        client.publish(subject, payload.into()).await.ok();
    }
}
