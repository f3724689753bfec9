//! Wraps the calls into NVML, NVIDIA's management library, and hides the differences between
//! drivers and cards. Any of these calls may block.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use muster_proto::machine::Gpu;
use nvml_wrapper::enum_wrappers::device::ComputeMode;
use nvml_wrapper::enums::device::UsedGpuMemory;
use nvml_wrapper::error::{NvmlError, nvml_sym, nvml_try};
use nvml_wrapper::{Device, Nvml};

use crate::os;

/// The file name of NVML. Many hosts lack the bare `.so`, which comes with the development files.
pub const LIBRARY: &str = "libnvidia-ml.so.1";
/// How far back the search for active processes looks. The driver takes a sample of each process's
/// load at least once a second.
const LOAD_WINDOW: Duration = Duration::from_millis(1_500);

/// Loads the library, and connects to the driver.
pub fn open() -> Result<Nvml, NvmlError> {
    Nvml::builder().lib_path(OsStr::new(LIBRARY)).init()
}

/// The indexes by which NVML finds a card or a MIG slice.
#[derive(Clone)]
pub struct Address {
    pub nvml: Arc<Nvml>,
    pub index: u32,
    pub slice: Option<u32>,
}

/// The identity of a physical card, and the GPUs that it offers.
#[derive(Clone, Debug, PartialEq)]
pub struct Description {
    pub uuid: String,
    /// Its PCI domain, bus and device.
    pub bus: Option<(u32, u32, u32)>,
    pub is_in_mig_mode: bool,
    /// What units can be given: the card itself, or each of its slices with the slice's index.
    pub gpus: Vec<(Gpu, Option<u32>)>,
}

/// Asks the driver what the card at this index is, and which MIG slices it has.
pub fn describe(nvml: &Nvml, index: u32) -> Result<Description, NvmlError> {
    let device = nvml.device_by_index(index)?;
    let is_in_mig_mode = device.mig_mode().is_ok_and(|mode| mode.current == 1);
    let mut gpus = Vec::new();
    if is_in_mig_mode {
        // The count is of the slices that the card could have. The indexes of those that it lacks fail.
        for slice in 0..device.mig_device_count()? {
            if let Ok(gpu) = device
                .mig_device_by_index(slice)
                .and_then(|part| identify(&part))
            {
                gpus.push((gpu, Some(slice)));
            }
        }
    } else {
        gpus.push((identify(&device)?, None));
    }
    let bus = device
        .pci_info()
        .ok()
        .map(|pci| (pci.domain, pci.bus, pci.device));
    Ok(Description {
        uuid: device.uuid()?,
        bus,
        is_in_mig_mode,
        gpus,
    })
}

fn identify(device: &Device<'_>) -> Result<Gpu, NvmlError> {
    Ok(Gpu {
        uuid: device.uuid()?,
        // A driver that is older than a card may have no name for it.
        name: device.name().unwrap_or_else(|_| "NVIDIA GPU".to_owned()),
        memory_mib: memory(device)?.total_mib,
    })
}

/// The memory figures of a card or a MIG slice.
#[derive(Clone, Copy, Debug, Default)]
pub struct Memory {
    pub total_mib: u64,
    /// The memory that is not free, including `reserved_mib`.
    pub used_mib: u64,
    /// What the driver keeps for itself. Drivers before the 510 series do not say.
    pub reserved_mib: u64,
    /// The card has no memory of its own, and these figures are the machine's.
    pub is_unified: bool,
}

fn memory(device: &Device<'_>) -> Result<Memory, NvmlError> {
    let from_bytes = |total: u64, free: u64, reserved: u64| Memory {
        total_mib: total >> 20,
        used_mib: total.saturating_sub(free) >> 20,
        reserved_mib: reserved >> 20,
        is_unified: false,
    };
    let newer_error = match device.memory_info() {
        Ok(memory) => return Ok(from_bytes(memory.total, memory.free, memory.reserved)),
        Err(error) => error,
    };
    match (total_and_free_bytes(device), newer_error) {
        (Ok((total, free)), _) => Ok(from_bytes(total, free, 0)),
        (Err(NvmlError::NotSupported), _) | (_, NvmlError::NotSupported) => Ok(machine_memory()),
        (Err(error), NvmlError::FailedToLoadSymbol(_)) | (_, error) => Err(error),
    }
}

/// The first version of the memory query, which every driver has and nvml-wrapper does not wrap.
#[allow(unsafe_code)]
fn total_and_free_bytes(device: &Device<'_>) -> Result<(u64, u64), NvmlError> {
    let query = nvml_sym(device.nvml().lib().nvmlDeviceGetMemoryInfo.as_ref())?;
    // SAFETY: the structure is three integers, for which zero is valid, and it outlives the call. The
    // handle is valid for as long as `device` is borrowed.
    unsafe {
        let mut memory = std::mem::zeroed();
        nvml_try(query(device.handle(), &raw mut memory))?;
        Ok((memory.total, memory.free))
    }
}

/// Returns the machine's memory, for a card that has none of its own.
fn machine_memory() -> Memory {
    let total_mib = os::memory_mib();
    let used_mib =
        os::available_memory_mib().map_or(0, |available| total_mib.saturating_sub(available));
    Memory {
        total_mib,
        used_mib,
        reserved_mib: 0,
        is_unified: true,
    }
}

/// A process that NVML lists on a card.
#[derive(Clone, Copy, Debug, Default)]
pub struct Process {
    /// Its GPU memory. Absent where the driver does not manage the memory, as under WSL.
    pub mib: Option<u64>,
    /// False for a process that only draws.
    pub computes: bool,
}

/// A card's compute mode, which says how many processes may compute on it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Mode {
    #[default]
    Shared,
    Exclusive,
    Prohibited,
}

/// The memory, processes and load of a card or a MIG slice at one moment.
#[derive(Clone, Debug, Default)]
pub struct Reading {
    pub memory: Memory,
    /// By process id. In a container these can be the host's ids.
    pub processes: BTreeMap<u32, Process>,
    /// The whole card's load in percent. A MIG slice reports none.
    pub utilisation: Option<u32>,
    /// The processes that have just run kernels. This and the next two are absent unless asked for.
    pub active: Option<BTreeSet<u32>>,
    pub energy_mj: Option<u64>,
    pub mode: Option<Mode>,
}

/// Selects the parts of a [`Reading`] that are not needed every time.
#[derive(Clone, Copy)]
pub struct Extras {
    pub energy_and_mode: bool,
    pub active_processes: bool,
}

/// Takes a reading of a card or a MIG slice. `answered` is called between the calls into the
/// driver, so that a slow driver is not taken to hang.
pub fn read(address: &Address, extras: Extras, answered: impl Fn()) -> Result<Reading, NvmlError> {
    let mut device = address.nvml.device_by_index(address.index)?;
    if let Some(slice) = address.slice {
        device = device.mig_device_by_index(slice)?;
    }
    let mut reading = Reading {
        memory: memory(&device)?,
        ..Reading::default()
    };
    answered();
    reading.processes = processes(&device, &answered);
    reading.utilisation = match device.utilization_rates() {
        Ok(rates) => Some(rates.gpu),
        Err(error @ (NvmlError::GpuLost | NvmlError::ResetRequired)) => return Err(error),
        Err(_) => None,
    };
    answered();
    if extras.active_processes {
        reading.active = active_processes(&device);
        answered();
    }
    if extras.energy_and_mode {
        reading.energy_mj = device.total_energy_consumption().ok();
        reading.mode = Some(match device.compute_mode() {
            Ok(ComputeMode::Prohibited) => Mode::Prohibited,
            Ok(ComputeMode::ExclusiveProcess | ComputeMode::ExclusiveThread) => Mode::Exclusive,
            Ok(ComputeMode::Default) | Err(_) => Mode::Shared,
        });
    }
    Ok(reading)
}

/// Lists the processes on a device. NVML has a list each for graphics, for compute and for the
/// clients of MPS. One process can be in all.
fn processes(device: &Device<'_>, answered: impl Fn()) -> BTreeMap<u32, Process> {
    let graphics = device
        .running_graphics_processes()
        .or_else(|_| device.running_graphics_processes_v2());
    answered();
    let compute = device
        .running_compute_processes()
        .or_else(|_| device.running_compute_processes_v2());
    answered();
    let mps_clients = device.mps_running_compute_processes();

    let mut processes = BTreeMap::<u32, Process>::new();
    for (list, computes) in [(graphics, false), (compute, true), (mps_clients, true)] {
        for listed in list.unwrap_or_default() {
            let process = processes.entry(listed.pid).or_default();
            process.computes |= computes;
            if let UsedGpuMemory::Used(bytes) = listed.used_gpu_memory {
                process.mib = process.mib.max(Some(bytes >> 20));
            }
        }
    }
    processes
}

/// Returns the processes that have just run kernels, or `None` if the driver cannot tell.
fn active_processes(device: &Device<'_>) -> Option<BTreeSet<u32>> {
    let since = (SystemTime::now() - LOAD_WINDOW)
        .duration_since(SystemTime::UNIX_EPOCH)
        .ok()?;
    match device.process_utilization_stats(since.as_micros() as u64) {
        Ok(samples) => Some(
            samples
                .iter()
                .filter(|sample| sample.sm_util > 0)
                .map(|sample| sample.pid)
                .collect(),
        ),
        // This is how NVML says that no process was active.
        Err(NvmlError::NotFound) => Some(BTreeSet::new()),
        Err(_) => None,
    }
}
