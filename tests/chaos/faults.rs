//! Injects the faults of a chaos run. There are up to three at a time, each on a different host. Each lasts from a
//! moment to more than two lease periods.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use rand::seq::{IndexedRandom, IteratorRandom};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rustix::process::Signal;

use crate::hosts::{self, COORDINATOR, SERVERS, Site, WORKERS, address, system};

const PACE: Duration = Duration::from_millis(1_200);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    Killed,
    Frozen,
    CutOff,
    /// From one server only.
    HalfCutOff,
    DiskFull,
    /// Only for a server.
    Wiped,
    /// Only for a worker, in place.
    Restarted,
}

pub struct Storm {
    rng: ChaCha8Rng,
    next: Instant,
    /// Each with its end, and a server that it may concern.
    active: BTreeMap<&'static str, (Fault, Instant, &'static str)>,
    pub tally: BTreeMap<String, u32>,
}

fn switch(site: &mut Site, host: &'static str, (fault, server): (Fault, &str), is_on: bool) {
    let either = |on, off| if is_on { on } else { off };
    match fault {
        Fault::Killed | Fault::Wiped if !is_on => site.start(host),
        Fault::Killed => drop(site.programs.remove(host)),
        Fault::Wiped => {
            site.programs.remove(host);
            system(&format!("rm -rf {}/jetstream", site.disk(host)));
        }
        Fault::Frozen => {
            site.programs[host].signal(if is_on { Signal::STOP } else { Signal::CONT })
        }
        Fault::CutOff => system(&format!(
            "ip link set to-{host} {}",
            either("nomaster", "master switch")
        )),
        Fault::HalfCutOff => system(&format!(
            "ip -n {host} route {} blackhole {}",
            either("add", "del"),
            address(server)
        )),
        Fault::Restarted if is_on => site.programs[host].signal(Signal::USR2),
        Fault::Restarted => {}
        Fault::DiskFull => site.set_full(host, is_on),
    }
}

impl Storm {
    pub fn new(seed: u64) -> Storm {
        Storm {
            rng: ChaCha8Rng::seed_from_u64(seed),
            next: Instant::now(),
            active: BTreeMap::new(),
            tally: BTreeMap::new(),
        }
    }

    pub fn count(&self) -> u32 {
        self.tally.values().sum()
    }

    pub fn spares_the_coordinator(&self) -> bool {
        !self.active.contains_key(COORDINATOR)
    }

    pub fn strike(&mut self, site: &mut Site) {
        if Instant::now() < self.next || self.active.len() >= 3 {
            return;
        }
        let host = hosts::all()
            .filter(|it| !self.active.contains_key(it))
            .choose(&mut self.rng)
            .unwrap();
        let server = SERVERS
            .into_iter()
            .filter(|it| *it != host)
            .choose(&mut self.rng)
            .unwrap();
        let mut faults = vec![
            Fault::Killed,
            Fault::Frozen,
            Fault::CutOff,
            Fault::HalfCutOff,
            Fault::DiskFull,
        ];
        faults.extend(SERVERS.contains(&host).then_some(Fault::Wiped));
        faults.extend(WORKERS.contains(&host).then_some(Fault::Restarted));
        let fault = *faults.choose(&mut self.rng).unwrap();
        let longest = *[500, 2_000, 9_000].choose(&mut self.rng).unwrap();
        let end = Instant::now() + Duration::from_millis(self.rng.random_range(100..longest));
        switch(site, host, (fault, server), true);
        self.active.insert(host, (fault, end, server));
        self.next += PACE;
        let part = if SERVERS.contains(&host) {
            "NATS"
        } else if host == COORDINATOR {
            "coordinator"
        } else {
            "worker"
        };
        *self.tally.entry(format!("{part}: {fault:?}")).or_default() += 1;
    }

    pub fn heal(&mut self, site: &mut Site, now: Instant) {
        for (host, (fault, _, server)) in self.active.extract_if(.., |_, (_, end, _)| *end <= now) {
            switch(site, host, (fault, server), false);
        }
    }
}
