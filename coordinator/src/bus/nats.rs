//! Workers' requests, offers and wake-ups over NATS, and the ping by which the coordinator knows
//! that it can hear, and that it is the only one.

use std::sync::Arc;
use std::time::Duration;

use async_nats::{Client, Message, Subscriber};
use futures_util::StreamExt;
use muster_engine::queue::ping_period;
use muster_proto::files::to_json;
use muster_proto::subjects::Subjects;
use muster_proto::wire::{self, Request};
use muster_proto::{Refusal, WorkerName, limits};
use tokio::sync::{Semaphore, mpsc, watch};

use super::epoch::{self, Epoch, Ping, Rival};
use super::transfers::{Transfers, is_heartbeat};
use super::{IN_FLIGHT, record_ping, requests, streams};
use crate::decider::Notice;
use crate::pool::Pool;

/// The name under which a coordinator that is starting asks whether there is another.
const PROBE: &str = "coordinator";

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
    let first_ping = Ping {
        key: pool.key,
        epoch: Epoch::next(&pool.home)?,
        number: 0,
    };
    let pings = client.subscribe(subjects.ping()).await?;
    // A stalled predecessor then finds this ping before any request that both of them got.
    client
        .publish(subjects.ping(), to_json(&first_ping).into())
        .await?;
    let requests = client.subscribe(subjects.all_requests()).await?;
    client.flush().await?;
    let (echoes, echoed) = watch::channel(0);
    let responder = Responder {
        epoch: first_ping.epoch,
        pool: pool.clone(),
        subjects: subjects.clone(),
        client: client.clone(),
        room: Arc::new(Semaphore::new(IN_FLIGHT)),
        transfers: Transfers::start()?,
        transfers_client,
    };
    tokio::spawn(responder.answer_all(requests, pings, echoes));
    tokio::spawn(ping(
        pool,
        client.clone(),
        subjects.ping(),
        first_ping,
        echoed,
    ));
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
    epoch: Epoch,
    subjects: Subjects,
    client: Client,
    /// The room for heartbeats.
    room: Arc<Semaphore>,
    transfers: Transfers,
    transfers_client: Client,
}

impl Responder {
    /// Answers until another coordinator takes over. The number of each of its own pings goes to `echoes`.
    async fn answer_all(
        self,
        mut requests: Subscriber,
        mut pings: Subscriber,
        echoes: watch::Sender<u64>,
    ) {
        loop {
            tokio::select! {
                // Pings come first, so that no request that arrived after a successor's ping is answered.
                biased;
                Some(ping) = pings.next() => {
                    if let Some(rival) = Rival::in_ping(&ping.payload, self.pool.key, self.epoch) {
                        return self.give_way(rival);
                    }
                    if let Ok(ping) = serde_json::from_slice::<Ping>(&ping.payload) && ping.epoch == self.epoch {
                        echoes.send_replace(ping.number);
                    }
                }
                Some(request) = requests.next() => self.start_answer(request).await,
                else => return,
            }
        }
    }

    /// The store is closed first, so that nothing more is acknowledged, to a worker or to a user.
    fn give_way(&self, rival: Rival) {
        self.pool.store.close();
        self.pool
            .fenced
            .send_replace(Some(rival.give_way(&self.pool.home, &self.subjects)));
    }

    async fn start_answer(&self, request: Message) {
        let Some(reply) = request.reply else { return };
        let Some(worker) = Subjects::sender(&request.subject) else {
            return;
        };
        if !self.may_answer_at(&reply, &worker) || self.epoch.is_behind(request.headers.as_ref()) {
            return;
        }
        let pool = self.pool.clone();
        if is_heartbeat(&request.payload) {
            let client = self.client.clone();
            let headers = self.epoch.headers();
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
    first: Ping,
    mut echoed: watch::Receiver<u64>,
) {
    let period = ping_period(pool.settings.lease_ms);
    for number in first.number + 1.. {
        let echo = async {
            client
                .publish(subject.clone(), to_json(&Ping { number, ..first }).into())
                .await
                .ok()?;
            echoed.wait_for(|echo| *echo == number).await.ok()?;
            Some(())
        };
        if let Ok(Some(())) = tokio::time::timeout(period * 3, echo).await {
            record_ping(&pool).await;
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
