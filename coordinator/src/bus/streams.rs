//! Creates the JetStream streams of offers and of events, and publishes the ledger's events. The streams hold only
//! copies, so they are created again if they are lost.

use std::sync::Arc;
use std::time::Duration;

use async_nats::Client;
use async_nats::jetstream::{self, Context, stream};
use muster_proto::ledger::Entry;
use muster_proto::subjects::Subjects;
use muster_proto::{Refusal, limits};
use tokio::sync::watch;

use crate::pool::Pool;

/// How often the streams are checked for, between reconnections.
const CHECK: Duration = Duration::from_secs(10);
/// The pause before another try, while they cannot be made.
const AGAIN: Duration = Duration::from_millis(500);
/// Events are gathered for this long, so that a busy pool publishes few messages.
const GATHER: Duration = Duration::from_millis(100);
/// A stream that lacks more events than this gets only the newest. The ledger has them all.
const BACKLOG: u64 = 10_000;

/// Makes the streams, and from then on keeps them there and publishes events.
pub async fn keep(
    pool: Arc<Pool>,
    client: Client,
    mut connections: watch::Receiver<u64>,
    subjects: Subjects,
) -> Result<(), Refusal> {
    let server = client.server_info();
    if !server.jetstream {
        return Err(Refusal::unavailable(
            "this nats-server has no JetStream",
            "start it with -js",
        ));
    }
    let context = jetstream::new(client);
    let is_cluster = server.cluster.is_some();
    // A cluster may still be choosing its leader. Until the streams are there, heartbeats claim.
    let first = create(&context, &subjects, is_cluster).await;
    let mut pause = first.map_or_else(
        |error| {
            tracing::warn!("cannot make the pool's JetStream streams yet ({error}); trying again");
            AGAIN
        },
        |()| CHECK,
    );
    tokio::spawn(publish_events(pool, context.clone(), subjects.clone()));
    tokio::spawn(async move {
        while !matches!(
            tokio::time::timeout(pause, connections.changed()).await,
            Ok(Err(_))
        ) {
            pause = if create(&context, &subjects, is_cluster).await.is_ok() {
                CHECK
            } else {
                AGAIN
            };
        }
    });
    Ok(())
}

/// On a cluster each has three copies if there are servers for them, so that it outlasts one.
async fn create(
    context: &Context,
    subjects: &Subjects,
    is_cluster: bool,
) -> Result<(), jetstream::context::CreateStreamError> {
    let offers = stream::Config {
        name: subjects.offer_stream(),
        subjects: vec![subjects.offer("*", "*")],
        storage: stream::StorageType::Memory,
        max_messages_per_subject: 16,
        max_age: Duration::from_secs(600),
        ..Default::default()
    };
    let events = stream::Config {
        name: subjects.event_stream(),
        subjects: vec![subjects.events()],
        max_bytes: 64 << 20,
        max_age: Duration::from_secs(7 * 24 * 3600),
        ..Default::default()
    };
    for config in [offers, events] {
        // One that was made while a server was away has a single copy until it is next made.
        let copied = stream::Config {
            num_replicas: 3,
            ..config.clone()
        };
        if !is_cluster || context.get_or_create_stream(copied).await.is_err() {
            context.get_or_create_stream(config).await?;
        }
    }
    Ok(())
}

async fn last_published(context: &Context, subjects: &Subjects) -> Option<u64> {
    let stream = context
        .get_stream_no_info(subjects.event_stream())
        .await
        .ok()?;
    let message = stream
        .get_last_raw_message_by_subject(&subjects.events())
        .await
        .ok()?;
    let line = message
        .payload
        .trim_ascii_end()
        .rsplit(|byte| *byte == b'\n')
        .next()?;
    serde_json::from_slice::<Entry>(line)
        .ok()
        .map(|entry| entry.seq)
}

/// Each message holds one or more lines of the ledger. A line may be published twice.
async fn publish_events(pool: Arc<Pool>, context: Context, subjects: Subjects) {
    let mut head = pool.signals.head.subscribe();
    let mut published = last_published(&context, &subjects)
        .await
        .filter(|&seq| seq <= pool.head().seq)
        .unwrap_or(0);
    published = published.max(pool.head().seq.saturating_sub(BACKLOG));
    while head.wait_for(|head| head.seq > published).await.is_ok() {
        let lines = pool
            .blocking(move |pool| pool.store.read(|reader| reader.lines(None, published, 500)))
            .await;
        let mut payload = Vec::new();
        let mut last = published;
        for (seq, line) in lines.unwrap_or_default() {
            if !payload.is_empty() && payload.len() + line.len() > limits::PART_BYTES {
                break;
            }
            payload.extend(line.into_iter().chain([b'\n']));
            last = seq;
        }
        let send = async {
            context
                .publish(subjects.events(), payload.into())
                .await?
                .await
        };
        let is_sent = last > published && send.await.is_ok();
        published = if is_sent { last } else { published };
        if !is_sent || pool.head().seq < published + 500 {
            tokio::time::sleep(GATHER).await;
        }
    }
}
