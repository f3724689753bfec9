//! Tells the session and the slots which GPUs the worker has, and what each attempt uses of them. No method waits
//! long for the NVIDIA driver.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use muster_proto::machine::Gpu;
use muster_proto::plan::Vram;
use muster_proto::receipt::GpuUse;
use muster_proto::wire::{Grant, LiveGpuUse, LiveVram, Sync};
use muster_proto::{Token, text};
use tokio::sync::Notify;

use super::card::Card;
use super::usage::{AttemptUsage, Measurements};
use super::{Discovered, HANGS_AFTER, discovery};
use crate::mutex::lock;

/// How long a reading is waited for where it only makes the figures more exact.
const SHORT_WAIT: Duration = Duration::from_secs(1);
/// How long the driver may take to free the memory of processes that have been reaped.
const RELEASE_WAIT: Duration = Duration::from_secs(5);
const RELEASE_CHECKED_EVERY: Duration = Duration::from_millis(100);
/// A silent attempt is given up once its card has been dead for this long.
const DEAD_CARD_TIMEOUT: Duration = Duration::from_secs(20);
/// When no card answers, the fault may be NVML's alone, and the attempts may be computing as ever.
const DEAD_DRIVER_TIMEOUT: Duration = Duration::from_secs(600);

/// The measurements of one attempt, by the UUID of each of its cards.
pub type MeasurementsByCard = BTreeMap<String, Measurements>;

/// What is known of an attempt's GPUs when its command has ended.
#[derive(Default)]
pub struct GpuSummary {
    pub measured: MeasurementsByCard,
    /// Why one of the cards cannot be used now, if that is so.
    pub problem: Option<String>,
}

/// The latest result of the search for GPUs, and a [`Card`] for each GPU in it.
#[derive(Default)]
struct MonitorState {
    found: Discovered,
    /// In the order of `found.gpus`.
    cards: Vec<Arc<Card>>,
    revision: u64,
}

/// Tracks which GPUs the worker has, and what each attempt uses of them.
pub struct Monitor {
    known: Mutex<MonitorState>,
    wake: Arc<Notify>,
}

impl Monitor {
    /// Finds the GPUs and reads each once. GPUs that answer too late for that are added when they do.
    pub fn start(inventory: Option<Vec<Gpu>>, wake: Arc<Notify>) -> io::Result<Arc<Monitor>> {
        let started = Instant::now();
        let (first, later) = discovery::search(inventory)?;
        let monitor = Arc::new(Monitor {
            known: Mutex::default(),
            wake,
        });
        monitor.set_cards(first)?;
        let deadline = Instant::now() + SHORT_WAIT;
        for card in monitor.cards() {
            card.await_reading(started, deadline);
        }
        let own = monitor.clone();
        std::thread::Builder::new()
            .name("gpu-news".to_owned())
            .spawn(move || {
                for found in later {
                    tracing::info!(
                        "the worker now has {}",
                        text::count(found.gpus.len(), "GPU")
                    );
                    if let Err(error) = own.set_cards(found) {
                        tracing::warn!("the GPUs that were found cannot be watched: {error}");
                    }
                    own.wake.notify_one();
                }
            })?;
        Ok(monitor)
    }

    /// Replaces the list of GPUs, and starts or stops reading the cards that came or went.
    fn set_cards(&self, found: Discovered) -> io::Result<()> {
        let mut known = lock(&self.known);
        let mut cards = Vec::new();
        for gpu in &found.gpus {
            let existing = known
                .cards
                .iter()
                .find(|card| card.gpu.uuid == gpu.uuid)
                .cloned();
            let card = existing.unwrap_or_else(|| Card::new(gpu.clone()));
            card.watch(found.addresses.get(&gpu.uuid).cloned(), &self.wake)?;
            cards.push(card);
        }
        for gone in known
            .cards
            .iter()
            .filter(|card| found.gpus.iter().all(|gpu| gpu.uuid != card.gpu.uuid))
        {
            gone.watch(None, &self.wake)?;
        }
        *known = MonitorState {
            found,
            cards,
            revision: known.revision + 1,
        };
        Ok(())
    }

    /// Returns the latest result of the search for GPUs.
    pub fn found(&self) -> Discovered {
        lock(&self.known).found.clone()
    }

    /// A number that changes whenever [`Monitor::found`] does.
    pub fn revision(&self) -> u64 {
        lock(&self.known).revision
    }

    /// What `CUDA_VISIBLE_DEVICES` calls a card when `CUDA_DEVICE_ORDER` is `PCI_BUS_ID`. A slice has no index.
    pub fn index(&self, uuid: &str) -> Option<usize> {
        let known = lock(&self.known);
        let index = known
            .found
            .host_cards
            .iter()
            .position(|card| card.uuid.as_deref() == Some(uuid));
        index.filter(|_| !uuid.starts_with("MIG-"))
    }

    fn cards(&self) -> Vec<Arc<Card>> {
        lock(&self.known).cards.clone()
    }

    fn cards_of(&self, grant: &Grant) -> Vec<Arc<Card>> {
        let mut cards = self.cards();
        cards.retain(|card| grant.gpus.contains(&card.gpu.uuid));
        cards
    }

    /// Fills in what a request says of the GPUs.
    pub fn describe(&self, sync: &mut Sync) {
        for card in self.cards() {
            let uuid = &card.gpu.uuid;
            let mut state = card.state();
            let status = state.report(uuid);
            // An older coordinator knows no status, but grants nothing on a card that is full.
            let external_mib = if status.unusable.is_some() {
                card.gpu.memory_mib
            } else {
                state.usage.external_mib
            };
            sync.outside_mib.insert(uuid.clone(), external_mib);
            sync.gpu_status.insert(uuid.clone(), status);
            if let Some(reading) = state
                .usage
                .last_reading()
                .filter(|_| state.unresponsive_for().is_none())
            {
                sync.readings.insert(uuid.clone(), reading);
            }
        }
    }

    /// The attempt's peak so far, on the card of which it uses most.
    pub fn live(&self, token: Token) -> Option<LiveVram> {
        let known = lock(&self.known);
        known
            .cards
            .iter()
            .filter_map(|card| card.state().usage.live(token))
            .max_by_key(|vram| vram.peak_mib)
    }

    /// Returns what a heartbeat says of each of an attempt's cards.
    pub fn live_use(&self, token: Token) -> BTreeMap<String, LiveGpuUse> {
        let by_card = self.measured(token).into_iter();
        by_card
            .map(|(uuid, measured)| (uuid, measured.for_heartbeat()))
            .collect()
    }

    /// Returns what has been measured of an attempt so far. It is empty unless the attempt's command runs on a GPU.
    pub fn measured(&self, token: Token) -> MeasurementsByCard {
        let mut by_card = MeasurementsByCard::new();
        for card in self.cards() {
            if let Some(measured) = card.state().usage.measured(token) {
                by_card.insert(card.gpu.uuid.clone(), measured.clone());
            }
        }
        by_card
    }

    /// The attempts on cards that have long been dead. Each comes with the silence after which it is given up.
    pub fn attempts_on_dead_cards(&self) -> Vec<(Token, Duration)> {
        let cards = self.cards();
        let driver_answers = cards
            .iter()
            .any(|card| card.state().unresponsive_for().is_none());
        let mut attempts = Vec::new();
        for card in cards {
            let state = card.state();
            let timeout = if driver_answers || state.is_lost() {
                DEAD_CARD_TIMEOUT
            } else {
                DEAD_DRIVER_TIMEOUT
            };
            if state.unresponsive_for().is_some_and(|time| time >= timeout) {
                attempts.extend(state.usage.tokens().map(|token| (token, timeout)));
            }
        }
        attempts
    }

    /// Starts to measure an attempt on its cards, going on from what an `earlier` worker has
    /// measured. The processes below `keeper` count as the attempt's.
    pub fn begin(&self, grant: &Grant, keeper: u32, mut earlier: MeasurementsByCard) {
        let cards = self.cards_of(grant);
        read_now(&cards, SHORT_WAIT);
        for card in cards {
            let share_mib = grant.vram_mib.unwrap_or(card.gpu.memory_mib);
            let has_auto_vram = grant.spec.ask.vram == Vram::Auto && grant.vram_mib.is_none();
            let mut attempt = AttemptUsage::new(keeper, share_mib, has_auto_vram);
            attempt.measured = earlier.remove(&card.gpu.uuid).unwrap_or_default();
            let mut state = card.state();
            state.usage.add(grant.token, attempt);
            state.newest_start = Some(Instant::now());
            card.reschedule();
        }
    }

    /// Stops measuring an attempt whose processes have been reaped, once the driver has freed their
    /// memory.
    pub fn end(&self, grant: &Grant, has_failed: bool) -> GpuSummary {
        let cards = self.cards_of(grant);
        wait_for_release(&cards, grant.token, has_failed);

        let mut summary = GpuSummary::default();
        for card in cards {
            let uuid = &card.gpu.uuid;
            let mut state = card.state();
            let measured = state.usage.remove(grant.token, Instant::now());
            summary
                .measured
                .insert(uuid.clone(), measured.unwrap_or_default());
            if let Some(why) = state.status().unusable {
                summary.problem = Some(format!("the GPU {uuid} {why}"));
            }
        }
        summary
    }

    /// Returns an attempt's measurements as its receipt lists them.
    pub fn for_receipt(&self, grant: &Grant, by_card: &MeasurementsByCard) -> Vec<GpuUse> {
        let mut uses = Vec::new();
        for card in self.cards_of(grant) {
            let measured = by_card.get(&card.gpu.uuid).cloned().unwrap_or_default();
            uses.push(GpuUse {
                uuid: card.gpu.uuid.clone(),
                model: card.gpu.name.clone(),
                driver: lock(&self.known).found.driver.clone(),
                peak_vram_mib: Some(measured.peak_mib).filter(|&peak| peak > 0),
                utilisation: measured.mean_load(),
                energy_joules: measured.energy_joules(),
                shared: measured.is_shared,
            });
        }
        uses
    }
}

/// Has all of `cards` read at once. Returns whether each of them answered in time.
fn read_now(cards: &[Arc<Card>], timeout: Duration) -> bool {
    let asked = Instant::now();
    for card in cards {
        card.request_reading();
    }
    let mut have_answered = true;
    for card in cards {
        have_answered &= card.await_reading(asked, asked + timeout);
    }
    have_answered
}

/// Waits a little for the driver to free the memory of an attempt whose processes have been reaped.
/// After a failure it waits long enough to tell whether a card hangs.
fn wait_for_release(cards: &[Arc<Card>], token: Token, has_failed: bool) {
    let timeout = if has_failed {
        HANGS_AFTER + SHORT_WAIT
    } else {
        SHORT_WAIT
    };
    let deadline = Instant::now() + RELEASE_WAIT;
    while read_now(cards, timeout)
        && cards
            .iter()
            .any(|card| card.state().usage.has_process_of(token))
        && Instant::now() < deadline
    {
        std::thread::sleep(RELEASE_CHECKED_EVERY);
    }
}
