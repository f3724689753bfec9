//! One request, and what its answer means.

use std::time::Duration;

use muster_proto::ids::PoolKey;
use muster_proto::ledger::Bookmark;
use muster_proto::wire::{Hello, Intent, Request, Sync, SyncReply};
use muster_proto::{Refusal, Token, text};
use tokio::time::Instant;

use super::Session;

/// The bookmark, and the sign of contact, are written to disk this often at most.
const NOTE_EVERY: Duration = Duration::from_secs(2);

pub enum Answer {
    Greeted(PoolKey),
    Synced { reply: Box<SyncReply>, asked: Instant, intent: Intent, returned: Vec<Token> },
}

impl Session {
    pub(super) fn ask(&mut self) -> impl Future<Output = Result<Answer, Refusal>> + use<> {
        self.due = Instant::now() + self.period();
        // A few quick tries fit into a lease. After those, the coordinator may just be slow.
        let patience = if self.failures % 4 < 3 || self.intent != Intent::Claim {
            self.period()
        } else {
            self.period() * 3
        };
        let (worker, sync) = (self.worker.clone(), self.pool.map(|pool| self.sync(pool)));
        async move {
            let Some((sync, bytes)) = sync else {
                return Ok(Answer::Greeted(
                    worker.link.ask::<Hello>(&Request::Hello, &[], patience).await?.0.key,
                ));
            };
            let (asked, intent, returned) = (Instant::now(), sync.intent, sync.returned.clone());
            let (reply, _) = worker.link.ask(&Request::Sync(Box::new(sync)), &bytes, patience).await?;
            Ok(Answer::Synced { reply, asked, intent, returned })
        }
    }

    fn sync(&mut self, pool: PoolKey) -> (Sync, Vec<u8>) {
        self.seq += 1;
        let identity = &self.worker.home.identity;
        let mut sync = Sync {
            pool,
            head: self.bookmark.map(|it| it.head),
            restored: self.bookmark.and_then(|it| it.restored),
            home: identity.id,
            incarnation: identity.incarnation,
            seq: self.seq,
            machine: (!self.has_joined).then(|| self.worker.machine()),
            intent: if self.intent == Intent::Finish && self.leases.is_empty() {
                Intent::Leave
            } else {
                self.intent
            },
            holds: Vec::new(),
            reports: Vec::new(),
            returned: Vec::new(),
            attached: Vec::new(),
            outside_mib: self.worker.gpus.outside_mib(),
            lacks: Vec::new(),
            lacks_secrets: Default::default(),
            readings: self.worker.gpus.readings(),
        };
        let (bytes, is_all) = self.leases.describe(&mut sync);
        if !is_all {
            self.due = Instant::now();
        }
        (sync, bytes)
    }

    /// Returns whether this was the answer to the worker's last request.
    pub(super) fn accept(&mut self, answer: Answer) -> bool {
        let (reply, asked, intent, returned) = match answer {
            Answer::Greeted(pool) => {
                (self.pool, self.bookmark, self.due) =
                    (Some(pool), self.worker.home.bookmark(pool), Instant::now());
                return false;
            }
            Answer::Synced { reply, asked, intent, returned } => (reply, asked, intent, returned),
        };
        let is_first = !std::mem::replace(&mut self.has_joined, true);
        if is_first {
            self.introduce();
        }
        self.bookmark = reply.head.map(|head| Bookmark { head, restored: reply.restored });
        if is_first || self.noted.elapsed() > NOTE_EVERY {
            self.note_contact();
        }
        self.lease_ms = reply.lease_ms;
        let has_more_to_hear = reply.more;
        let has_more_to_say = self.leases.accept(*reply, asked, &returned, self.intent == Intent::Claim);
        let is_urgent =
            has_more_to_hear || has_more_to_say || (self.intent != Intent::Claim && self.leases.is_empty());
        self.due = self.due.min(Instant::now() + if is_urgent { Duration::ZERO } else { self.period() });
        intent == Intent::Leave
    }

    fn note_contact(&mut self) {
        let is_new = std::mem::replace(&mut self.bookmark_saved, self.bookmark) != self.bookmark;
        let (worker, news) = (self.worker.clone(), self.pool.zip(self.bookmark).filter(|_| is_new));
        self.noted = Instant::now();
        tokio::task::spawn_blocking(move || {
            news.map_or(Ok(()), |(pool, bookmark)| worker.home.remember(pool, bookmark))?;
            worker.home.note_contact()
        });
    }

    fn introduce(&self) {
        let machine = self.worker.machine();
        let gpus = match &machine.no_gpus {
            Some(why) => format!("no GPU ({why})"),
            None => text::some_of(
                machine.gpus.iter().map(|gpu| format!("{} ({})", gpu.name, text::mib(gpu.memory_mib))),
                8,
            ),
        };
        tracing::info!(
            "joined as {}, with {} and {gpus}",
            self.worker.config.name,
            text::count(machine.slots, "slot")
        );
    }
}
