//! Tells the coordinator how much room the worker's disk has, and on request what takes the space in its home.
//!
//! A thread does all measuring, since the session must never wait for a disk.

use std::path::PathBuf;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use muster_proto::WorkerName;
use muster_proto::api::{Warning, WarningKind};
use muster_proto::space::{DiskSpace, measure_parts};
use muster_proto::wire::{HomeParts, Sync};

use super::{Event, Events};
use crate::Worker;
use crate::mutex::lock;

/// The folders of the home that can grow large.
const PARTS: [&str; 6] = ["bulky", "cache", "data", "envs", "slots", "outbox"];
const MEASURE_ROOM_EVERY: Duration = Duration::from_secs(10);

#[derive(Default)]
struct Measured {
    space: Option<DiskSpace>,
    parts: Option<HomeParts>,
}

/// The session's side of the thread that measures the disk. The thread ends with it.
pub struct DiskWatch {
    measured: Arc<Mutex<Measured>>,
    /// The number of the measurement that the coordinator's last reply asked for.
    asked: Option<u64>,
    requests: mpsc::SyncSender<u64>,
}

impl DiskWatch {
    /// Measures the room once, and starts the thread.
    pub fn start(worker: &Worker, events: Events) -> DiskWatch {
        let measured = Arc::<Mutex<Measured>>::default();
        let mut measurer = Measurer {
            folder: worker.home.folder.clone(),
            // The local pool's coordinator has the same home and the same log, and warns by itself.
            warns_as: (!worker.is_local).then(|| worker.config.name.clone()),
            logged: Vec::new(),
            measured: measured.clone(),
        };
        measurer.measure_room();
        let (requests, receiver) = mpsc::sync_channel(1);
        std::thread::spawn(move || measurer.run(&receiver, &events));
        DiskWatch {
            measured,
            asked: None,
            requests,
        }
    }

    /// Takes in a reply's request for a measurement. One that the thread has no room for is repeated by the next reply.
    pub fn ask(&mut self, number: Option<u64>) {
        match number {
            Some(new) if number != self.asked && self.requests.try_send(new).is_err() => {}
            _ => self.asked = number,
        }
    }

    /// Adds the room to a request, and the measurement that was asked for once it is there.
    pub fn describe(&self, sync: &mut Sync) {
        let measured = lock(&self.measured);
        sync.disk = measured.space;
        let parts = measured.parts.as_ref();
        sync.home_parts = parts
            .filter(|parts| Some(parts.number) == self.asked)
            .cloned();
    }
}

/// The state of the thread.
struct Measurer {
    folder: PathBuf,
    warns_as: Option<WorkerName>,
    /// The warnings that held at the last measurement.
    logged: Vec<WarningKind>,
    measured: Arc<Mutex<Measured>>,
}

impl Measurer {
    fn run(&mut self, requests: &mpsc::Receiver<u64>, events: &Events) {
        loop {
            match requests.recv_timeout(MEASURE_ROOM_EVERY) {
                Ok(number) => {
                    let bytes = measure_parts(&self.folder, &PARTS);
                    self.measure_room();
                    lock(&self.measured).parts = Some(HomeParts { number, bytes });
                    events.send(Event::StatusChanged);
                }
                Err(RecvTimeoutError::Timeout) => self.measure_room(),
                Err(RecvTimeoutError::Disconnected) => return,
            }
        }
    }

    /// Measures the room, and logs each warning that has begun to hold.
    fn measure_room(&mut self) {
        let space = DiskSpace::of(&self.folder).ok();
        lock(&self.measured).space = space;
        let (Some(space), Some(name)) = (space, &self.warns_as) else {
            return;
        };
        let earlier = std::mem::take(&mut self.logged);
        for warning in Warning::about_disk(Some(name), space, None) {
            if !earlier.contains(&warning.kind) {
                tracing::warn!("{}", warning.message);
            }
            self.logged.push(warning.kind);
        }
    }
}
