//! Finds this worker's GPUs through NVML. Units are given them by UUID, because CUDA and `nvidia-smi`
//! may number the same cards differently.

mod monitor;

use std::ffi::OsStr;

use muster_proto::machine::Gpu;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::{Device, Nvml};

pub(crate) use monitor::Monitor;

/// Many hosts lack the bare `.so`, which comes with the development files.
const LIBRARY: &str = "libnvidia-ml.so.1";

#[derive(Clone, Debug)]
struct Card {
    gpu: Gpu,
    /// The card's position in PCI order.
    position: usize,
    /// The card's index in NVML, and the slice's. Absent for a declared card that NVML does not know.
    address: Option<(u32, Option<u32>)>,
}

#[derive(Default)]
pub struct Found {
    nvml: Option<Nvml>,
    cards: Vec<Card>,
    pub driver: Option<String>,
    /// Why there are no GPUs.
    pub none_because: Option<String>,
}

impl Found {
    pub fn gpus(&self) -> Vec<Gpu> {
        self.cards.iter().map(|card| card.gpu.clone()).collect()
    }

    /// What `CUDA_VISIBLE_DEVICES` calls a card when `CUDA_DEVICE_ORDER` is `PCI_BUS_ID`. A slice has no index.
    pub(crate) fn index(&self, uuid: &str) -> String {
        let card = self.cards.iter().find(|card| card.gpu.uuid == uuid && !card.gpu.is_slice());
        card.map_or_else(|| uuid.to_owned(), |card| card.position.to_string())
    }

    fn device(&self, card: &Card) -> Option<Result<Device<'_>, NvmlError>> {
        let (nvml, (index, slice)) = self.nvml.as_ref().zip(card.address)?;
        Some(nvml.device_by_index(index).and_then(|device| match slice {
            Some(slice) => device.mig_device_by_index(slice),
            None => Ok(device),
        }))
    }
}

/// The GPUs of `inventory`, or else those of NVML that the worker's own `CUDA_VISIBLE_DEVICES` allows.
pub fn discover(inventory: Option<Vec<Gpu>>) -> Found {
    let mut found = match Nvml::builder().lib_path(OsStr::new(LIBRARY)).init() {
        Ok(nvml) => Found {
            cards: list(&nvml),
            driver: nvml.sys_driver_version().ok(),
            nvml: Some(nvml),
            none_because: None,
        },
        Err(NvmlError::LibloadingError(_)) => Found {
            none_because: Some(format!("no NVIDIA driver: {LIBRARY} cannot be loaded")),
            ..Found::default()
        },
        Err(error) => Found {
            none_because: Some(format!("the NVIDIA driver does not answer: {error}")),
            ..Found::default()
        },
    };
    let mut because = "the NVIDIA driver lists none".to_owned();
    if let Some(inventory) = inventory {
        let declared = inventory.into_iter().enumerate().map(|(position, gpu)| {
            let known = found.cards.iter().find(|card| card.gpu.uuid == gpu.uuid);
            Card {
                position: known.map_or(position, |card| card.position),
                address: known.and_then(|card| card.address),
                gpu,
            }
        });
        (found.cards, found.none_because, because) =
            (declared.collect(), None, "its inventory lists none".to_owned());
    } else if let Some(visible) =
        std::env::var("CUDA_VISIBLE_DEVICES").ok().filter(|_| !found.cards.is_empty())
    {
        found.cards = restrict(&found, &visible);
        because = format!("it was started with CUDA_VISIBLE_DEVICES={visible}");
    }
    if found.cards.is_empty() {
        found.none_because.get_or_insert(because);
    }
    found
}

fn describe(device: &Device<'_>) -> Result<Gpu, NvmlError> {
    Ok(Gpu { uuid: device.uuid()?, name: device.name()?, memory_mib: device.memory_info()?.total >> 20 })
}

/// Every card in PCI order. One that is split counts as its slices, and one that fails is left out.
fn list(nvml: &Nvml) -> Vec<Card> {
    let usable = |index: u32, result: Result<Gpu, NvmlError>| {
        result
            .inspect_err(|error| tracing::warn!("GPU {index} is left out, since it does not answer: {error}"))
            .ok()
    };
    let open = |index| {
        Some((
            index,
            nvml.device_by_index(index).inspect_err(|error| tracing::warn!("GPU {index}: {error}")).ok()?,
        ))
    };
    let mut devices: Vec<_> = (0..nvml.device_count().unwrap_or(0)).filter_map(open).collect();
    devices.sort_by_cached_key(|(_, device)| {
        device.pci_info().ok().map(|pci| (pci.domain, pci.bus, pci.device))
    });
    let mut cards = Vec::new();
    for (position, (index, device)) in devices.into_iter().enumerate() {
        let mut add = |slice, gpu| {
            cards.extend(usable(index, gpu).map(|gpu| Card { gpu, position, address: Some((index, slice)) }))
        };
        if !device.mig_mode().is_ok_and(|mode| mode.current == 1) {
            add(None, describe(&device));
            continue;
        }
        // The count is of the slices that it could have. The indexes of those that it lacks fail.
        for slice in 0..device.mig_device_count().unwrap_or(0) {
            if let Ok(part) = device.mig_device_by_index(slice) {
                add(Some(slice), describe(&part));
            }
        }
    }
    cards
}

/// As CUDA reads the list: indexes or the beginnings of UUIDs, up to the first entry that is neither.
fn restrict(found: &Found, visible: &str) -> Vec<Card> {
    let whole_uuid = |card: &Card| found.nvml.as_ref()?.device_by_index(card.address?.0).ok()?.uuid().ok();
    let is_named = |entry: &str, card: &Card| match entry.parse::<usize>() {
        Ok(position) => card.position == position,
        Err(_) => {
            entry.len() > 4
                && (card.gpu.uuid.starts_with(entry)
                    || whole_uuid(card).is_some_and(|it| it.starts_with(entry)))
        }
    };
    let entries = visible.split(',').map(str::trim);
    let entries: Vec<&str> =
        entries.take_while(|entry| found.cards.iter().any(|card| is_named(entry, card))).collect();
    let is_mixed = found.cards.iter().any(|card| card.gpu.name != found.cards[0].gpu.name);
    if is_mixed && entries.iter().any(|entry| entry.parse::<usize>().is_ok()) {
        tracing::warn!(
            "the indexes in CUDA_VISIBLE_DEVICES are read in the order of nvidia-smi; UUIDs leave no doubt"
        );
    }
    found.cards.iter().filter(|card| entries.iter().any(|entry| is_named(entry, card))).cloned().collect()
}
