//! The flags that describe a worker's machine and how it runs units, and their conversion into the worker's
//! configuration.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};
use std::time::Duration;

use muster_proto::ids::parse_name;
use muster_proto::machine::Gpu;
use muster_proto::{Refusal, WorkerName, text};
use muster_worker::{Config, RuntimeKind, slurm};

/// The flags that describe a worker's machine. The local pool takes them from the environment of the command that
/// starts it.
#[derive(clap::Args)]
pub struct MachineArgs {
    /// How many cpus it promises at once [default: one for each core, or those of its Slurm job]
    #[arg(long, env = "MUSTER_SLOTS", value_name = "N", value_parser = clap::value_parser!(u32).range(1..=1024))]
    slots: Option<u32>,
    /// How much memory it promises at once [default: all of the machine's, or of its Slurm job's]
    #[arg(long, env = "MUSTER_MEMORY", value_name = "SIZE", value_parser = text::parse_mib)]
    memory: Option<u64>,
    /// The IP address or host name at which the other nodes of a multi-node unit reach it [default: the address from which it reaches NATS, or else that of its default route]
    #[arg(long, env = "MUSTER_ADDRESS", value_name = "HOST", value_parser = parse_address)]
    address: Option<String>,
    /// A label that `requires` can ask for
    #[arg(long, env = "MUSTER_LABELS", value_delimiter = ',', value_name = "KEY=VALUE", value_parser = parse_pair)]
    label: Vec<(String, String)>,
    /// A data set that `data` can ask for
    #[arg(long, env = "MUSTER_DATA_SETS", value_delimiter = ',', value_name = "NAME=PATH", value_parser = parse_pair)]
    data: Vec<(String, String)>,
    /// A variable that only units which name it in `secrets` get, and that is masked for all
    #[arg(long, env = "MUSTER_SECRETS", value_delimiter = ',', value_name = "NAME", value_parser = parse_secret)]
    secret: Vec<String>,
    /// Its GPUs as JSON, [{"uuid", "name", "memory_mib"}], in place of what NVML finds. CUDA_VISIBLE_DEVICES still applies
    #[arg(long, env = "MUSTER_GPU_INVENTORY", value_name = "FILE")]
    gpu_inventory: Option<PathBuf>,
    /// What runs units with an `image`: podman, docker or apptainer [default: the first of these that works]
    #[arg(long, env = "MUSTER_CONTAINER_RUNTIME", value_name = "NAME", value_parser = parse_runtime)]
    container_runtime: Option<RuntimeKind>,
    /// The time between TERM and KILL when a unit is stopped
    #[arg(long, env = "MUSTER_GRACE", default_value = "10s", value_name = "DURATION", value_parser = text::parse_duration)]
    grace: u64,
    /// How long its units go on after it has crashed, for the next worker on its home to take them over
    #[arg(long, env = "MUSTER_LINGER", value_name = "DURATION", value_parser = text::parse_duration)]
    linger: Option<u64>,
    /// How much it keeps of the snapshots and artifacts that it has fetched, of stored data sets, and after `gc` of environments
    #[arg(long, env = "MUSTER_CACHE", default_value = "20GiB", value_name = "SIZE", value_parser = text::parse_mib)]
    cache: u64,
}

/// An empty `MUSTER_SECRETS` names nothing.
fn parse_secret(given: &str) -> Result<String, String> {
    if given.is_empty() {
        Ok(String::new())
    } else {
        parse_name(given)
    }
}

fn parse_address(given: &str) -> Result<String, String> {
    let is_label = |label: &str| {
        label.starts_with(|first: char| first.is_ascii_alphanumeric())
            && label
                .chars()
                .all(|it| it.is_ascii_alphanumeric() || "-_".contains(it))
    };
    let is_usable = match given.parse::<std::net::IpAddr>() {
        Ok(address) => !address.is_unspecified(),
        Err(_) => given.len() <= 253 && given.split('.').all(is_label),
    };
    if is_usable {
        Ok(given.to_owned())
    } else {
        Err("write one IP address or host name of this machine, with no port".to_owned())
    }
}

fn parse_runtime(given: &str) -> Result<RuntimeKind, String> {
    let mut kinds = RuntimeKind::ALL.into_iter();
    match kinds.find(|kind| kind.program() == given) {
        Some(kind) if kind.is_installed() => Ok(kind),
        Some(_) => Err("it is not on PATH".to_owned()),
        None => Err("write podman, docker or apptainer".to_owned()),
    }
}

fn parse_pair(given: &str) -> Result<(String, String), String> {
    let (key, value) = given.split_once('=').ok_or("it has no `=`")?;
    Ok((parse_name(key)?, value.to_owned()))
}

impl MachineArgs {
    /// Checks the flags, and returns the settings of a worker that takes every type of unit.
    pub fn config(&self, name: WorkerName) -> Result<Config, Refusal> {
        if self.label.iter().any(|(key, _)| key == "gpu") {
            return Err(Refusal::bad_input(
                "`gpu` cannot be a label: it stands for the GPU's model",
                "choose another key",
            ));
        }
        Ok(Config {
            name,
            address: self.address.clone(),
            nats_host: None,
            is_nats_forwarded: false,
            types: Default::default(),
            except_types: Default::default(),
            slots: self.slots.or_else(slurm::cpus).unwrap_or_else(|| {
                std::thread::available_parallelism().map_or(1, |cores| cores.get() as u32)
            }),
            memory_mib: self
                .memory
                .or_else(slurm::memory_mib)
                .unwrap_or_else(muster_worker::memory_mib),
            labels: self.label.iter().cloned().collect(),
            data: self.data_sets()?,
            inventory: self
                .gpu_inventory
                .as_deref()
                .map(read_inventory)
                .transpose()?,
            grace: Duration::from_millis(self.grace),
            linger: Duration::from_millis(self.linger.unwrap_or(0)),
            cache_bytes: self.cache.saturating_mul(1 << 20),
            exit_when_alone: None,
            term: Default::default(),
            secrets: self
                .secret
                .iter()
                .filter(|name| !name.is_empty())
                .cloned()
                .collect(),
            container_runtimes: match self.container_runtime {
                Some(kind) => vec![kind],
                None => RuntimeKind::ALL
                    .into_iter()
                    .filter(|kind| kind.is_installed())
                    .collect(),
            },
            isolation: None,
            collector: None,
        })
    }

    /// Returns the absolute path of each data set, which must exist.
    fn data_sets(&self) -> Result<BTreeMap<String, PathBuf>, Refusal> {
        let mut data_sets = BTreeMap::new();
        for (name, path) in &self.data {
            let place = Path::new(path).canonicalize().map_err(|error| {
                Refusal::bad_input(
                    format!("the data set `{name}` is not at {path}: {error}"),
                    "correct --data",
                )
            })?;
            data_sets.insert(name.clone(), place);
        }
        Ok(data_sets)
    }
}

fn read_inventory(path: &Path) -> Result<Vec<Gpu>, Refusal> {
    let wrong = |why: String| {
        let remedy = r#"write [{"uuid": "GPU-…", "name": "H100", "memory_mib": 81920}]; `nvidia-smi -L` lists UUIDs"#;
        Refusal::bad_input(
            format!("the GPU inventory {}: {why}", path.display()),
            remedy,
        )
    };
    let text = std::fs::read_to_string(path).map_err(|error| wrong(error.to_string()))?;
    let gpus: Vec<Gpu> = serde_json::from_str(text.trim_start_matches('\u{feff}'))
        .map_err(|error| wrong(error.to_string()))?;
    let mut seen = HashSet::new();
    for Gpu {
        uuid, memory_mib, ..
    } in &gpus
    {
        let is_uuid = !uuid.is_empty() && !uuid.contains([',', ' ']);
        if !is_uuid || *memory_mib == 0 || !seen.insert(uuid) {
            return Err(wrong(format!(
                "`{uuid}` is listed twice, has no memory, or is not a UUID"
            )));
        }
    }
    Ok(gpus)
}
