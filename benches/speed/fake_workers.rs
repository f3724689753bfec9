//! Simulates many workers for the benchmarks. Each has the real session and its own connection to NATS, but runs no
//! command.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use muster_proto::ids::HomeId;
use muster_proto::machine::Machine;
use muster_proto::receipt::{Outcome, Receipt};
use muster_proto::subjects::Subjects;
use muster_proto::wire::{GpuReading, LeaseRenewal, LiveGpuUse, Progress, Report, Sync};
use muster_proto::{Hash, JobId, Timestamp, Token, WorkerName};
use muster_worker::session::{Granted, Host, Instruction, Session, drive};
use muster_worker::{Bus, Link};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::{Notify, mpsc, watch};

use crate::measure::SHRINK;
use crate::support::Cluster;

/// How many of the first workers end their units in a round.
pub const RESTLESS_WORKERS: u64 = 500 / SHRINK;
const ROUND: Duration = Duration::from_secs(4);

/// When a worker's units end.
enum Ending {
    AtOnce,
    InNextRound(watch::Receiver<()>),
    Never,
}

struct FakeWorker {
    name: WorkerName,
    machine: Machine,
    reports: BTreeMap<Token, Report>,
    news: mpsc::Sender<Token>,
    renewals: BTreeMap<Token, LeaseRenewal>,
    ending: Ending,
}

impl Host for FakeWorker {
    type Event = Token;

    fn now(&self) -> Instant {
        Instant::now()
    }

    fn random(&mut self) -> f64 {
        f64::from(Hash::of(format!("{}{:?}", self.name, Instant::now()).as_bytes()).0[0]) / 256.0
    }

    fn identity(&self) -> (HomeId, u64) {
        (HomeId([0; 8]), 1)
    }

    fn machine(&self) -> Machine {
        self.machine.clone()
    }

    fn start(&mut self, Granted { grant, .. }: Granted) -> std::io::Result<()> {
        let blank = Receipt::blank(
            grant.job,
            grant.unit,
            grant.attempt,
            self.name.clone(),
            Timestamp::now(),
        );
        let token = grant.token;
        let receipt = Box::new(Receipt {
            outcome: Outcome::Succeeded,
            ..blank
        });
        self.reports.insert(token, Report::new(token, *receipt));
        self.renewals
            .insert(token, renewal(token, grant.job, &grant.gpus));
        let round = match &self.ending {
            Ending::AtOnce => None,
            Ending::InNextRound(rounds) => Some((rounds.clone(), ROUND.mul_f64(self.random()))),
            Ending::Never => return Ok(()),
        };
        let news = self.news.clone();
        tokio::spawn(async move {
            if let Some((mut rounds, delay)) = round {
                rounds.mark_unchanged();
                rounds.changed().await.ok();
                tokio::time::sleep(delay).await;
            }
            news.send(token).await.ok();
        });
        Ok(())
    }

    fn hold(&self, token: Token) -> LeaseRenewal {
        self.renewals[&token].clone()
    }

    fn describe(&mut self, sync: &mut Sync) {
        let reading = GpuReading {
            used_mib: 60_000,
            utilisation: Some(97),
        };
        let cards = self.machine.gpus.iter();
        sync.readings = cards.map(|gpu| (gpu.uuid.clone(), reading)).collect();
    }

    fn tell(&mut self, _: Token, _: Instruction) {}

    fn handle_event(&mut self, token: Token) -> Option<Token> {
        Some(token)
    }

    fn report(&self, token: Token) -> (&Report, &BTreeMap<Hash, Vec<u8>>) {
        static NOTHING: BTreeMap<Hash, Vec<u8>> = BTreeMap::new();
        (&self.reports[&token], &NOTHING)
    }

    fn upload_again(&mut self, _: Token) {
        unreachable!("its receipts name no file");
    }

    fn discard(&mut self, token: Token, _: bool) {
        self.reports.remove(&token);
        self.renewals.remove(&token);
    }
}

/// What a heartbeat says of a training that is under way.
fn renewal(token: Token, job: JobId, gpus: &[String]) -> LeaseRenewal {
    let gpu_use = || LiveGpuUse {
        utilisation: Some(96.5),
        energy_joules: Some(1_234_567.8),
        unused_ms: Some(0),
    };
    LeaseRenewal {
        progress: Some(Progress {
            job,
            ran_ms: 3_600_000,
            step: Some(12_345),
            has_succeeded: false,
        }),
        gpu_use: gpus.iter().map(|uuid| (uuid.clone(), gpu_use())).collect(),
        ..LeaseRenewal::new(token)
    }
}

async fn run_fake_worker(port: u16, name: WorkerName, machine: Machine, ending: Ending) {
    let (subjects, wake): (Subjects, _) = ("default".parse().unwrap(), Arc::new(Notify::new()));
    let (connected, connections) = watch::channel(0);
    let options = async_nats::ConnectOptions::new()
        .custom_inbox_prefix(subjects.inbox(&name))
        .retry_on_initial_connect();
    let on_event = move |event| {
        connected.send_if_modified(|_| event == async_nats::Event::Connected);
        std::future::ready(())
    };
    let client = options
        .event_callback(on_event)
        .connect(format!("127.0.0.1:{port}"))
        .await
        .unwrap();
    let link = Link::open(
        Bus::Nats {
            client,
            connections,
            transfers: None,
            wrong_key: tokio::sync::watch::channel(None).1,
            subjects,
        },
        &name,
        &machine.types,
        wake.clone(),
    )
    .await
    .unwrap();
    let (news, heard) = mpsc::channel(1024);
    let mut session = Session::new(
        FakeWorker {
            name,
            machine,
            reports: BTreeMap::new(),
            news,
            renewals: BTreeMap::new(),
            ending,
        },
        Default::default(),
    );
    drive(&mut session, (&link, &wake), heard, async || {
        std::future::pending().await
    })
    .await
    .unwrap();
}

/// Simulated workers, which end when this is dropped.
pub struct Ghosts {
    runtime: Runtime,
    nats_port: u16,
    prefix: String,
    count: u64,
    are_units_instant: bool,
    /// Changes when the restless workers are to end their units.
    rounds: watch::Sender<()>,
}

impl Ghosts {
    /// Starts none yet. Their names will begin with `prefix`. Their units end at once, or else only when told to.
    pub fn new(cluster: &Cluster, prefix: &str, are_units_instant: bool) -> Ghosts {
        let mut runtime = Builder::new_multi_thread();
        Ghosts {
            runtime: runtime.worker_threads(1).enable_all().build().unwrap(),
            nats_port: cluster.nats_port.0,
            prefix: prefix.to_owned(),
            count: 0,
            are_units_instant,
            rounds: watch::Sender::new(()),
        }
    }

    /// Starts workers without GPUs, which take units of the type `fake`.
    pub fn start(cluster: &Cluster, count: u64, slots: u32, are_units_instant: bool) -> Ghosts {
        let mut ghosts = Ghosts::new(cluster, "g", are_units_instant);
        ghosts.grow_to(count, |_| Machine {
            types: ["fake".to_owned()].into(),
            slots,
            ..Machine::default()
        });
        ghosts
    }

    /// Starts workers until there are `count`. `machine` is given each one's number.
    pub fn grow_to(&mut self, count: u64, machine: impl Fn(u64) -> Machine) {
        for number in self.count..count {
            let ending = match (self.are_units_instant, number < RESTLESS_WORKERS) {
                (true, _) => Ending::AtOnce,
                (false, true) => Ending::InNextRound(self.rounds.subscribe()),
                (false, false) => Ending::Never,
            };
            let name = format!("{}{number}", self.prefix).parse().unwrap();
            self.runtime.spawn(run_fake_worker(
                self.nats_port,
                name,
                machine(number),
                ending,
            ));
        }
        self.count = count;
    }

    /// Ends each unit that the restless workers have now, at a random time within [`ROUND`].
    pub fn end_some_units(&self) {
        self.rounds.send_replace(());
    }
}
