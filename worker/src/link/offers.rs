//! Listens on NATS for offers of the worker's unit types and for wake-ups, so that an idle worker
//! claims before its next heartbeat.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use async_nats::jetstream::consumer::{DeliverPolicy, push::OrderedConfig};
use async_nats::{Client, jetstream};
use backon::Retryable;
use futures_util::StreamExt;
use muster_proto::WorkerName;
use muster_proto::subjects::Subjects;
use muster_proto::wire::Offer;
use tokio::sync::{Notify, watch};

use super::retry_every;

/// The pause before a consumer that has failed is created again.
const RETRY_PAUSE: Duration = Duration::from_millis(500);

/// Starts the tasks that notify `wake` of each offer that invites this worker, and of each wake-up.
pub async fn listen(
    client: &Client,
    connections: &watch::Receiver<u64>,
    subjects: &Subjects,
    name: &WorkerName,
    types: &BTreeSet<String>,
    wake: Arc<Notify>,
) -> anyhow::Result<()> {
    // One consumer for each type, because nats-server 2.9 ignores a list of filters.
    let mut kinds: Vec<&str> = types.iter().map(String::as_str).collect();
    if kinds.is_empty() {
        kinds.push("*");
    }
    for kind in kinds {
        let consumer = OfferConsumer {
            client: client.clone(),
            stream: subjects.offer_stream(),
            filter: subjects.offer(kind, "*"),
            name: name.clone(),
            wake: wake.clone(),
        };
        tokio::spawn(consumer.follow(connections.clone()));
    }
    let mut wakes = client.subscribe(subjects.wake(name)).await?;
    tokio::spawn(async move {
        while wakes.next().await.is_some() {
            wake.notify_one();
        }
    });
    Ok(())
}

/// Reads the offers of one unit type from JetStream.
struct OfferConsumer {
    client: Client,
    stream: String,
    filter: String,
    name: WorkerName,
    wake: Arc<Notify>,
}

impl OfferConsumer {
    /// Reads for as long as the worker runs. A consumer that is held across a restart of the server
    /// goes silent, so each connection gets a new one.
    async fn follow(self, mut connections: watch::Receiver<u64>) {
        loop {
            let reading = (|| self.read()).retry(retry_every(RETRY_PAUSE));
            tokio::select! {
                // The retries never run out.
                _ = reading => {}
                Ok(()) = connections.changed() => self.wake.notify_one(),
            }
        }
    }

    /// Creates a consumer, and reads from it until it fails.
    async fn read(&self) -> anyhow::Result<()> {
        let config = OrderedConfig {
            deliver_subject: self.client.new_inbox(),
            filter_subject: self.filter.clone(),
            deliver_policy: DeliverPolicy::New,
            ..Default::default()
        };
        let consumer = jetstream::new(self.client.clone())
            .create_consumer_on_stream(config, &self.stream)
            .await?;
        let mut offers = consumer.messages().await?;
        // For whatever was offered while it had no consumer.
        self.wake.notify_one();
        while let Some(message) = offers.next().await {
            if serde_json::from_slice::<Offer>(&message?.payload)
                .is_ok_and(|offer| offer.invited.contains(&self.name))
            {
                self.wake.notify_one();
            }
        }
        anyhow::bail!("the consumer has ended")
    }
}
