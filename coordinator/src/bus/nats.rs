//! Workers' requests, offers and wake-ups over NATS, and the ping by which the coordinator knows
//! that it can hear.

use std::sync::Arc;
use std::time::Duration;

use async_nats::{Client, Subscriber};
use futures_util::StreamExt;
use muster_engine::queue::ping_period;
use muster_proto::files::to_json;
use muster_proto::subjects::Subjects;
use muster_proto::wire::{self, Request};
use muster_proto::{Refusal, limits};
use tokio::sync::{Semaphore, mpsc, watch};

use super::{IN_FLIGHT, hear_ping, requests, streams};
use crate::decider::Notice;
use crate::pool::Pool;

/// The name under which a coordinator that is starting asks whether there is another.
const PROBE: &str = "coordinator";

pub async fn serve(
    pool: Arc<Pool>,
    notices: mpsc::Receiver<Notice>,
    client: Client,
    connections: watch::Receiver<u64>,
    subjects: Subjects,
) -> anyhow::Result<()> {
    refuse_unfit_server(&client, &subjects).await?;
    streams::keep(pool.clone(), client.clone(), connections, subjects.clone()).await?;
    let requests = client.subscribe(subjects.all_requests()).await?;
    let pings = client.subscribe(subjects.ping()).await?;
    client.flush().await?;
    tokio::spawn(answer_requests(pool.clone(), client.clone(), subjects.clone(), requests));
    tokio::spawn(ping(pool, client.clone(), subjects.ping(), pings));
    tokio::spawn(publish(notices, client, subjects));
    Ok(())
}

async fn refuse_unfit_server(client: &Client, subjects: &Subjects) -> anyhow::Result<()> {
    if client.server_info().max_payload < 2 * limits::PART_BYTES {
        let message = "this nats-server's `max_payload` is below its default of 1 MiB";
        return Err(Refusal::bad_input(message, "remove that setting from its configuration").into());
    }
    let hello = async_nats::Request::new().payload(wire::encode(&Request::Hello, &[]).into());
    let probe = subjects.request(&PROBE.parse().map_err(anyhow::Error::msg)?);
    if client.send_request(probe, hello.timeout(Some(Duration::from_secs(1)))).await.is_ok() {
        let message =
            format!("another coordinator already serves the pool `{}` on this NATS", subjects.pool());
        return Err(Refusal::wrong_state(
            message,
            "stop it, or give this one and its workers another --pool",
        )
        .into());
    }
    Ok(())
}

async fn answer_requests(pool: Arc<Pool>, client: Client, subjects: Subjects, mut requests: Subscriber) {
    let room = Arc::new(Semaphore::new(IN_FLIGHT));
    while let Some(request) = requests.next().await {
        let (Some(reply), Some(worker)) = (request.reply, Subjects::sender(&request.subject)) else {
            continue;
        };
        // NATS lets a sender name any subject for the answer, which would go out with the coordinator's rights.
        let is_below =
            |inbox: String| reply.strip_prefix(&inbox[..]).is_some_and(|rest| rest.starts_with('.'));
        let is_probe = worker.as_str() == PROBE && is_below(subjects.coordinator_inbox());
        if !is_below(subjects.inbox(&worker)) && !is_probe {
            continue;
        }
        let (pool, client, permit) = (pool.clone(), client.clone(), room.clone().acquire_owned().await);
        tokio::spawn(async move {
            let answer = requests::answer(pool, worker, request.payload).await;
            if let Err(error) = client.publish(reply, answer.into()).await {
                tracing::warn!("an answer was not sent: {error}");
            }
            drop(permit);
        });
    }
}

/// One ping is on its way at a time, so that a backlog of them cannot pass for good hearing.
async fn ping(pool: Arc<Pool>, client: Client, subject: String, mut pings: Subscriber) {
    let period = ping_period(pool.settings.lease_ms);
    for number in 0_u64.. {
        let echo = async {
            client.publish(subject.clone(), number.to_string().into()).await.ok()?;
            while pings.next().await?.payload != number.to_string() {}
            Some(())
        };
        if let Ok(Some(())) = tokio::time::timeout(period * 3, echo).await {
            hear_ping(&pool).await;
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
