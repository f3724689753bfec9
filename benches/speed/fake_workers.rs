//! Simulates many workers for the benchmarks. Each has the real session and its own connection to NATS, but runs no
//! command.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use muster_proto::ids::HomeId;
use muster_proto::machine::Machine;
use muster_proto::receipt::{Outcome, Receipt};
use muster_proto::subjects::Subjects;
use muster_proto::wire::Report;
use muster_proto::{Hash, Timestamp, Token, WorkerName};
use muster_worker::session::{Granted, Host, Instruction, Session, drive};
use muster_worker::{Bus, Link};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::{Notify, mpsc, watch};

use crate::support::Cluster;

struct FakeWorker {
    name: WorkerName,
    machine: Machine,
    reports: BTreeMap<Token, Report>,
    news: mpsc::Sender<Token>,
    gate: watch::Receiver<bool>,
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
        let news = self.news.clone();
        let mut gate = self.gate.clone();
        tokio::spawn(async move {
            gate.wait_for(|is_open| *is_open).await.ok();
            news.send(token).await.ok();
        });
        Ok(())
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
    }
}

async fn run_fake_worker(port: u16, name: WorkerName, slots: u32, gate: watch::Receiver<bool>) {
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
    let types = BTreeSet::from(["fake".to_owned()]);
    let link = Link::open(
        Bus::Nats {
            client,
            connections,
            transfers: None,
            wrong_key: tokio::sync::watch::channel(None).1,
            subjects,
        },
        &name,
        &types,
        wake.clone(),
    )
    .await
    .unwrap();
    let machine = Machine {
        types,
        slots,
        ..Machine::default()
    };
    let (news, heard) = mpsc::channel(1024);
    let mut session = Session::new(
        FakeWorker {
            name,
            machine,
            reports: BTreeMap::new(),
            news,
            gate,
        },
        Default::default(),
    );
    drive(&mut session, (&link, &wake), heard, async || {
        std::future::pending().await
    })
    .await
    .unwrap();
}

/// They take units of the type `fake`, which end at once if the gate is open.
pub struct Ghosts {
    _runtime: Runtime,
    pub gate: watch::Sender<bool>,
}

impl Ghosts {
    pub fn start(cluster: &Cluster, count: usize, slots: u32, is_open: bool) -> Ghosts {
        let runtime = Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build()
            .unwrap();
        let gate = watch::Sender::new(is_open);
        for name in (0..count).map(|n| format!("g{n}").parse().unwrap()) {
            runtime.spawn(run_fake_worker(
                cluster.nats_port.0,
                name,
                slots,
                gate.subscribe(),
            ));
        }
        Ghosts {
            _runtime: runtime,
            gate,
        }
    }
}
