//! `muster worker`: runs units for a pool.

mod restart;

use std::collections::{BTreeMap, HashSet};
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use muster_net::nats::{Connection, Connector, Server};
use muster_net::otlp::Otlp;
use muster_proto::ids::parse_name;
use muster_proto::invite::Invite;
use muster_proto::machine::Gpu;
use muster_proto::{Refusal, WorkerName, text};
use muster_worker::home::Home;
use muster_worker::{Bus, Config, Exit};

use self::restart::Invocation;
use crate::nats_args::NatsArgs;
use crate::serve::{self, LogArgs};
use crate::{Global, Outcome};

const JOIN: &str = "MUSTER_JOIN";

#[derive(clap::Args)]
#[command(
    after_help = "Its files are under MUSTER_HOME, and each worker needs a home of its own.
TERM or Ctrl-C hands its units back with their checkpoints. A second one stops it at once.
USR2 does what --restart does."
)]
pub struct Args {
    /// What `muster invite` printed, or @FILE with that in it. The home remembers it for later starts
    #[arg(long, env = JOIN, hide_env_values = true, value_name = "INVITE")]
    join: Option<String>,
    /// Or an outside nats-server, as nats://USER:PASSWORD@HOST:4222, or @FILE with that in it
    #[arg(long, env = "MUSTER_NATS", hide_env_values = true, value_name = "URL")]
    nats: Option<String>,
    /// Its name in the pool [default: the host's name, with a suffix unless its home is ~/.muster]
    #[arg(long)]
    name: Option<WorkerName>,
    /// The types of unit that it takes [default: all]
    #[arg(long, value_delimiter = ',', value_name = "A,B", value_parser = parse_name)]
    types: Vec<String>,
    /// Take all types but these
    #[arg(long, value_delimiter = ',', value_name = "A,B", value_parser = parse_name, conflicts_with = "types")]
    except_types: Vec<String>,
    /// Replace the worker that runs on this home with the binary that is now on disk. Its units go on
    #[arg(long)]
    restart: bool,
    #[command(flatten)]
    machine: MachineArgs,
    #[command(flatten)]
    log: LogArgs,
    #[command(flatten)]
    bus: NatsArgs,
    /// Be the local pool's worker
    #[arg(long, hide = true)]
    local: bool,
}

/// The local pool takes these from the environment of the command that starts it.
#[derive(clap::Args)]
pub struct MachineArgs {
    /// How many cpus it promises at once [default: one for each core]
    #[arg(long, env = "MUSTER_SLOTS", value_name = "N", value_parser = clap::value_parser!(u32).range(1..=1024))]
    slots: Option<u32>,
    /// How much memory it promises at once [default: all of the machine's]
    #[arg(long, env = "MUSTER_MEMORY", value_name = "SIZE", value_parser = text::parse_mib)]
    memory: Option<u64>,
    /// A label that `requires` can ask for
    #[arg(long, env = "MUSTER_LABELS", value_delimiter = ',', value_name = "KEY=VALUE", value_parser = pair)]
    label: Vec<(String, String)>,
    /// A data set that `data` can ask for
    #[arg(long, env = "MUSTER_DATA_SETS", value_delimiter = ',', value_name = "NAME=PATH", value_parser = pair)]
    data: Vec<(String, String)>,
    /// A variable that only units which name it in `secrets` get, and that is masked for all
    #[arg(long, env = "MUSTER_SECRETS", value_delimiter = ',', value_name = "NAME", value_parser = secret)]
    secret: Vec<String>,
    /// Its GPUs as JSON, [{"uuid", "name", "memory_mib"}], in place of what NVML finds. CUDA_VISIBLE_DEVICES still applies
    #[arg(long, env = "MUSTER_GPU_INVENTORY", value_name = "FILE")]
    gpu_inventory: Option<PathBuf>,
    /// The time between TERM and KILL when a unit is stopped
    #[arg(long, env = "MUSTER_GRACE", default_value = "10s", value_name = "DURATION", value_parser = text::parse_duration)]
    grace: u64,
    /// How long its units go on after it has crashed, for the next worker on its home to take them over
    #[arg(long, env = "MUSTER_LINGER", value_name = "DURATION", value_parser = text::parse_duration)]
    linger: Option<u64>,
    /// How much it keeps of the snapshots and artifacts that it has fetched, and after `gc` of environments
    #[arg(long, env = "MUSTER_CACHE", default_value = "20GiB", value_name = "SIZE", value_parser = text::parse_mib)]
    cache: u64,
}

/// An empty `MUSTER_SECRETS` names nothing.
fn secret(given: &str) -> Result<String, String> {
    if given.is_empty() {
        Ok(String::new())
    } else {
        parse_name(given)
    }
}

fn pair(given: &str) -> Result<(String, String), String> {
    let (key, value) = given.split_once('=').ok_or("it has no `=`")?;
    Ok((parse_name(key)?, value.to_owned()))
}

impl MachineArgs {
    pub fn config(&self, name: WorkerName) -> Result<Config, Refusal> {
        if self.label.iter().any(|(key, _)| key == "gpu") {
            return Err(Refusal::bad_input(
                "`gpu` cannot be a label: it stands for the GPU's model",
                "choose another key",
            ));
        }
        let place = |(name, path): &(String, String)| {
            let absent = |error| {
                Refusal::bad_input(
                    format!("the data set `{name}` is not at {path}: {error}"),
                    "correct --data",
                )
            };
            Ok((
                name.clone(),
                Path::new(path).canonicalize().map_err(absent)?,
            ))
        };
        Ok(Config {
            name,
            types: Default::default(),
            except_types: Default::default(),
            slots: self.slots.unwrap_or_else(|| {
                std::thread::available_parallelism().map_or(1, |cores| cores.get() as u32)
            }),
            memory_mib: self.memory.unwrap_or_else(muster_worker::memory_mib),
            labels: self.label.iter().cloned().collect(),
            data: self
                .data
                .iter()
                .map(place)
                .collect::<Result<BTreeMap<_, _>, Refusal>>()?,
            inventory: self.gpu_inventory.as_deref().map(inventory).transpose()?,
            grace: Duration::from_millis(self.grace),
            linger: Duration::from_millis(self.linger.unwrap_or(0)),
            cache_bytes: self.cache.saturating_mul(1 << 20),
            exit_when_alone: None,
            secrets: self
                .secret
                .iter()
                .filter(|name| !name.is_empty())
                .cloned()
                .collect(),
            collector: None,
        })
    }
}

fn inventory(path: &Path) -> Result<Vec<Gpu>, Refusal> {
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
    match gpus.iter().find(|gpu| {
        gpu.uuid.is_empty()
            || gpu.uuid.contains([',', ' '])
            || gpu.memory_mib == 0
            || !seen.insert(&gpu.uuid)
    }) {
        Some(gpu) => Err(wrong(format!(
            "`{}` is listed twice, has no memory, or is not a UUID",
            gpu.uuid
        ))),
        None => Ok(gpus),
    }
}

/// The host's name. Several workers on one host have homes of their own, which tell them apart.
fn default_name(root: &Path, home: &Home) -> Result<WorkerName, String> {
    let host = muster_worker::host_name();
    let host = host
        .split('.')
        .next()
        .unwrap_or_default()
        .replace(|it: char| !it.is_ascii_alphanumeric() && it != '_', "-");
    match Some(root) == muster_client::default_home().as_deref() && !host.is_empty() {
        true => format!("{host:.56}").parse(),
        false => format!("{host:.56}-{:.4}", home.identity.id).parse(),
    }
}

/// Starts this process again with the invite in its environment, where `ps` does not show it to other users.
fn hide_invite(invite: &str, invocation: &Invocation) {
    let mut words: Vec<OsString> = std::env::args_os().skip(1).collect();
    let Some(at) = words
        .iter()
        .position(|word| word.to_string_lossy().starts_with("--join"))
    else {
        return;
    };
    words.drain(at..at + if words[at] == "--join" { 2 } else { 1 });
    // It returns only if it fails, and then this process goes on as it is.
    _ = std::process::Command::new(invocation.program())
        .args(words)
        .env(JOIN, invite)
        .exec();
}

impl Args {
    fn server(&self, home: &Home) -> Result<Option<Server>, Refusal> {
        if self.local {
            return Ok(None);
        }
        let given = [&self.join, &self.nats]
            .into_iter()
            .flatten()
            .find(|text| !text.is_empty());
        let nowhere = || {
            let remedy = "run `muster invite` on the coordinator's machine, and what it prints here; or give --nats URL";
            Refusal::bad_input("this worker has not been told which pool to join", remedy)
        };
        Server::parse(
            &given
                .cloned()
                .or_else(|| home.invite())
                .ok_or_else(nowhere)?,
        )
        .map(Some)
    }

    fn name(
        &self,
        invite: Option<&Invite>,
        root: &Path,
        home: &Home,
    ) -> anyhow::Result<WorkerName> {
        match (
            invite.and_then(|invite| invite.worker.clone()),
            self.name.clone(),
        ) {
            (Some(invited), Some(given)) if invited != given => {
                let message = format!("this invite is for the worker {invited}, not {given}");
                Err(Refusal::bad_input(
                    message,
                    format!("leave out --name, or get another with `muster invite {given}`"),
                )
                .into())
            }
            (Some(name), _) | (_, Some(name)) => Ok(name),
            (None, None) => default_name(root, home).map_err(anyhow::Error::msg),
        }
    }
}

pub fn run(global: &Global, args: Args) -> Outcome {
    let root = muster_client::home()?;
    if args.restart {
        let pid = restart::restart(&root)?;
        let said = serde_json::json!({"restarted": true, "pid": pid});
        return super::answer(global, &said, || {
            Ok(say!("the worker has restarted (process {pid})")?)
        });
    }
    let invocation = Invocation::of_this_process()?;
    args.join
        .iter()
        .for_each(|invite| hide_invite(invite, &invocation));
    let home = Home::lock(&root)?;
    let server = args.server(&home)?;
    home.mark(server.is_some())?;
    let invite = server.as_ref().and_then(|server| server.invite.as_ref());
    let name = args.name(invite, &root, &home)?;
    let [types, except_types] =
        [&args.types, &args.except_types].map(|names| names.iter().cloned().collect());
    let mut config = Config {
        types,
        except_types,
        ..args.machine.config(name)?
    };
    serve::run(args.log, async {
        let taken_over = muster_worker::take_over(home)?;
        let bus = match &server {
            Some(server) => {
                let subjects = invite.map_or(&args.bus.pool, |invite| &invite.pool).clone();
                let connector = Connector {
                    server,
                    security: args.bus.security(),
                    inbox: subjects.inbox(&config.name),
                    timeout: None,
                };
                let Connection {
                    client,
                    connections,
                } = connector.connect().await?;
                invite.map_or(Ok(()), |invite| {
                    taken_over.home.keep_invite(&invite.to_string())
                })?;
                let transfers = connector.connect_for_transfers().await?;
                Bus::Nats {
                    client,
                    connections,
                    transfers: Some((transfers.client, transfers.connections)),
                    subjects,
                }
            }
            None => {
                std::env::set_current_dir(&root)?;
                config.exit_when_alone = Some(Duration::from_secs(20));
                Bus::Local
            }
        };
        let otlp = Otlp::start("muster-worker");
        config.collector = otlp.clone().map(Otlp::into_collector);
        let result = muster_worker::run(config, taken_over, bus).await;
        otlp.iter().for_each(|otlp| otlp.finish());
        match result? {
            Exit::Stopped => Ok(()),
            Exit::Restart => {
                Err(anyhow::Error::new(invocation.repeat())
                    .context("cannot start the worker again"))
            }
        }
    })
}
