//! Finds the GPUs that a worker may use, and goes on looking for those that are not there yet.
//!
//! One thread opens the driver, and tries again for as long as that fails. It then starts a thread for
//! each card, so that a card which hangs hides no other. Each new result is sent as a [`Discovered`].

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use backon::{BlockingRetryable, ConstantBuilder};
use muster_proto::machine::{Gpu, HostCard, visible_uuids};
use nvml_wrapper::Nvml;
use nvml_wrapper::error::NvmlError;

use super::HANGS_AFTER;
use super::nvml::{self, Address, Description};

/// The pause before a driver or a card that failed is asked again.
const RETRY: Duration = Duration::from_secs(5);
/// An administrator can cut a card into other MIG slices at any time.
const SLICES_CHECKED_EVERY: Duration = Duration::from_secs(30);
/// How long the cards that have answered wait for the others. Indexes are certain only once all have.
const GATHER: Duration = Duration::from_secs(3);

/// The result of a search for GPUs.
#[derive(Clone, Default)]
pub struct Discovered {
    /// The GPUs that the worker may use.
    pub gpus: Vec<Gpu>,
    /// Every card of the host, in the order of their indexes.
    pub host_cards: Vec<HostCard>,
    /// The driver's version.
    pub driver: Option<String>,
    /// Why there are no GPUs.
    pub none_because: Option<String>,
    /// Whether the driver is installed but did not answer in time.
    pub driver_hangs: bool,
    /// Where NVML has each GPU, by UUID. A declared card that NVML does not know has no entry.
    pub(super) addresses: BTreeMap<String, Address>,
}

/// The settings that limit or replace the GPUs which the driver lists.
#[derive(Clone)]
struct Settings {
    inventory: Option<Vec<Gpu>>,
    visible_devices: Option<String>,
}

/// The result of asking the driver about the card at one index.
#[derive(Clone, Debug, PartialEq)]
enum Probe {
    Awaited,
    /// A cgroup keeps this process from the card, so CUDA gives it no index either.
    Forbidden,
    Failed(String),
    Described(Description),
}

/// Returns the GPUs that a worker would find now. It takes a few seconds at most, even if the
/// driver hangs.
pub fn discover(inventory: Option<Vec<Gpu>>) -> io::Result<Discovered> {
    Ok(search(inventory)?.0)
}

/// Starts the search. Returns its first result, and a channel with the later ones.
pub(super) fn search(
    inventory: Option<Vec<Gpu>>,
) -> io::Result<(Discovered, mpsc::Receiver<Discovered>)> {
    let settings = Settings {
        inventory,
        visible_devices: std::env::var("CUDA_VISIBLE_DEVICES")
            .ok()
            .or_else(crate::slurm::visible_devices),
    };
    let (sender, results) = mpsc::sync_channel(1);
    let own_settings = settings.clone();
    std::thread::Builder::new()
        .name("gpu-search".to_owned())
        .spawn(move || own_settings.search(&sender))?;
    let first = results
        .recv_timeout(HANGS_AFTER)
        .unwrap_or_else(|_| Discovered {
            driver_hangs: true,
            ..settings.without_driver(
                "the NVIDIA driver does not answer: a call into it has not returned",
            )
        });
    Ok((first, results))
}

impl Settings {
    /// Sends each new result to `results`, until nothing more can change or nobody listens.
    fn search(&self, results: &mpsc::SyncSender<Discovered>) {
        let Some((nvml, count)) = self.wait_for_driver(results) else {
            return;
        };
        let driver = nvml.sys_driver_version().ok();
        let (sender, updates) = mpsc::sync_channel(count as usize);
        let mut probes = vec![Probe::Awaited; count as usize];
        for index in 0..count {
            let nvml = nvml.clone();
            let sender = sender.clone();
            if let Err(error) =
                std::thread::Builder::new().spawn(move || probe_card(&nvml, index, &sender))
            {
                probes[index as usize] = Probe::Failed(error.to_string());
            }
        }
        drop(sender);

        let deadline = Instant::now() + GATHER;
        while probes.contains(&Probe::Awaited)
            && let Ok((index, probe)) =
                updates.recv_timeout(deadline.saturating_duration_since(Instant::now()))
        {
            probes[index] = probe;
        }
        loop {
            let found = Discovered {
                driver: driver.clone(),
                ..list_cards(&nvml, &probes)
            };
            if results
                .send(self.select(found, probes.contains(&Probe::Awaited)))
                .is_err()
            {
                return;
            }
            let Ok((index, probe)) = updates.recv() else {
                return;
            };
            probes[index] = probe;
        }
    }

    /// Opens the driver, trying again for as long as that fails, and sends each new reason to
    /// `results`. Returns the driver and the number of its cards, or `None` if nobody listens.
    fn wait_for_driver(&self, results: &mpsc::SyncSender<Discovered>) -> Option<(Arc<Nvml>, u32)> {
        let mut reported = String::new();
        let report = |why: &String| {
            if *why == reported {
                return true;
            }
            reported.clone_from(why);
            results.send(self.without_driver(why)).is_ok()
        };
        let pauses = ConstantBuilder::new().with_delay(RETRY).without_max_times();
        open_driver.retry(pauses).when(report).call().ok()
    }

    fn without_driver(&self, why: &str) -> Discovered {
        self.select(
            Discovered {
                none_because: Some(why.to_owned()),
                ..Discovered::default()
            },
            false,
        )
    }

    /// Applies the inventory, and then `CUDA_VISIBLE_DEVICES`, to what the driver has.
    fn select(&self, mut found: Discovered, a_card_hangs: bool) -> Discovered {
        if let Some(inventory) = &self.inventory {
            found.declare(inventory, a_card_hangs);
        }
        if let Some(visible) = self
            .visible_devices
            .as_ref()
            .filter(|_| !found.gpus.is_empty())
        {
            let is_mixed = found.gpus.iter().any(|gpu| gpu.name != found.gpus[0].name);
            if is_mixed && visible.starts_with(|first: char| first.is_ascii_digit()) {
                tracing::warn!(
                    "the indexes in CUDA_VISIBLE_DEVICES are read in the order of nvidia-smi; UUIDs leave no doubt"
                );
            }
            let allowed = visible_uuids(&found.host_cards, visible);
            found.gpus.retain(|gpu| allowed.contains(gpu.uuid.as_str()));
            found.none_because = Some(format!(
                "it was started with CUDA_VISIBLE_DEVICES={visible}"
            ));
        }
        if !found.gpus.is_empty() {
            found.none_because = None;
        }
        found
    }
}

impl Discovered {
    /// Replaces the driver's GPUs by those of an inventory. A card that the driver knows keeps its index.
    fn declare(&mut self, inventory: &[Gpu], a_card_hangs: bool) {
        let is_known = |gpu: &Gpu| {
            self.host_cards
                .iter()
                .flat_map(HostCard::uuids)
                .any(|uuid| uuid == gpu.uuid)
        };
        let (known, unknown): (Vec<Gpu>, Vec<Gpu>) = inventory.iter().cloned().partition(is_known);
        if inventory.is_empty() {
            self.none_because = Some("its inventory lists none".to_owned());
        }
        // Any of the unknown cards may be the one that hangs.
        if a_card_hangs {
            self.gpus = known;
            return;
        }
        if known.is_empty() {
            self.host_cards.clear();
        }
        for gpu in unknown {
            self.host_cards.push(HostCard {
                uuid: Some(gpu.uuid),
                ..HostCard::default()
            });
        }
        self.gpus = inventory.to_vec();
    }
}

/// Gives the driver and the number of its cards, or the reason why there are none.
fn open_driver() -> Result<(Arc<Nvml>, u32), String> {
    let explain = |error| match error {
        NvmlError::LibloadingError(_) => {
            format!("no NVIDIA driver: {} cannot be loaded", nvml::LIBRARY)
        }
        NvmlError::LibRmVersionMismatch => {
            "the NVIDIA library and kernel module have different versions; reboot the machine"
                .to_owned()
        }
        error => format!("the NVIDIA driver does not answer: {error}"),
    };
    let nvml = nvml::open().map_err(explain)?;
    match nvml.device_count().map_err(explain)? {
        0 => Err("the NVIDIA driver lists none".to_owned()),
        count => Ok((Arc::new(nvml), count)),
    }
}

/// Sends the first answer about a card, and each later one that differs.
fn probe_card(nvml: &Nvml, index: u32, updates: &mpsc::SyncSender<(usize, Probe)>) {
    let mut last = Probe::Awaited;
    loop {
        let probe = match nvml::describe(nvml, index) {
            Ok(description) => Probe::Described(description),
            // The card stays listed, and its own thread reports the failure.
            Err(_) if matches!(last, Probe::Described(_)) => last.clone(),
            Err(NvmlError::NoPermission) => Probe::Forbidden,
            Err(error) => Probe::Failed(error.to_string()),
        };
        if probe != last && updates.send((index as usize, probe.clone())).is_err() {
            return;
        }
        match &probe {
            Probe::Failed(_) => std::thread::sleep(RETRY),
            Probe::Described(card) if card.is_in_mig_mode => {
                std::thread::sleep(SLICES_CHECKED_EVERY)
            }
            _ => return,
        }
        last = probe;
    }
}

/// NVML's indexes in PCI order. A card whose place on the bus is unknown stays where NVML lists it.
fn in_pci_order(probes: &[Probe]) -> Vec<usize> {
    let bus = |index: usize| match &probes[index] {
        Probe::Described(card) => card.bus,
        _ => None,
    };
    let mut order: Vec<usize> = (0..probes.len())
        .filter(|&index| probes[index] != Probe::Forbidden)
        .collect();
    let mut sorted: Vec<usize> = order
        .iter()
        .copied()
        .filter(|&index| bus(index).is_some())
        .collect();
    sorted.sort_by_key(|&index| bus(index));
    for (place, index) in order
        .iter_mut()
        .filter(|index| bus(**index).is_some())
        .zip(sorted)
    {
        *place = index;
    }
    order
}

/// Turns the answers about each card into the lists of GPUs and of host cards.
fn list_cards(nvml: &Arc<Nvml>, probes: &[Probe]) -> Discovered {
    let mut found = Discovered::default();
    for index in in_pci_order(probes) {
        let mut card = HostCard::default();
        match &probes[index] {
            Probe::Described(description) => {
                card.uuid = Some(description.uuid.clone());
                for (gpu, slice) in &description.gpus {
                    let address = Address {
                        nvml: nvml.clone(),
                        index: index as u32,
                        slice: *slice,
                    };
                    found.addresses.insert(gpu.uuid.clone(), address);
                    found.gpus.push(gpu.clone());
                    if slice.is_some() {
                        card.slices.push(gpu.uuid.clone());
                    }
                }
                if description.gpus.is_empty() {
                    let problem =
                        "is in MIG mode and has no slices; create some with `nvidia-smi mig`";
                    card.problem = Some(problem.to_owned());
                }
            }
            Probe::Failed(error) => card.problem = Some(format!("does not answer: {error}")),
            Probe::Awaited | Probe::Forbidden => {
                card.problem =
                    Some("does not answer: a call into the driver has not returned".to_owned());
            }
        }
        found.host_cards.push(card);
    }
    let problem = found
        .host_cards
        .iter()
        .enumerate()
        .find_map(|(at, card)| Some((at, card.problem.as_ref()?)));
    found.none_because = Some(match problem {
        Some((at, problem)) => format!("GPU {at} {problem}"),
        None => "it has no permission to use any card".to_owned(),
    });
    found
}
