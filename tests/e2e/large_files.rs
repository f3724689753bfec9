//! Large files go to and from the coordinator's listener for transfers, and over NATS where that cannot be reached.

use std::fs;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use crate::relay::{self, Fate};
use crate::support::*;
use crate::tcp_relay::TcpRelay;

/// A file that one worker makes and another needs. Start them with `--types make` and `--types use`.
pub fn handed_on(bytes: u64) -> String {
    format!(
        "units:
          - {{id: make, type: make, run: 'head -c {bytes} /dev/urandom | tee $MARKS/model > $MUSTER_OUT/model; echo >> $MARKS/runs'}}
          - {{id: use, type: use, needs: make, run: 'cmp $MARKS/model $MUSTER_IN/make/model'}}"
    )
}

/// Starts both workers, and counts the parts of files that they send or ask for over NATS.
pub fn two_workers(cluster: &Cluster) -> ([Process; 2], Arc<AtomicUsize>) {
    let parts = Arc::new(AtomicUsize::new(0));
    let counted = parts.clone();
    let port = relay::start(cluster.nats_port.0, move |payload| {
        let text = String::from_utf8_lossy(payload);
        if text.contains("put_part") || text.contains("get_part") {
            counted.fetch_add(1, SeqCst);
        }
        Fate::Pass
    });
    (join_both(cluster, port), parts)
}

/// Starts both workers, which reach NATS at `port`.
fn join_both(cluster: &Cluster, port: u16) -> [Process; 2] {
    ["make", "use"].map(|name| {
        let flags = format!("--types {name}");
        cluster.join(name, &mut cluster.worker_command(name, port, &flags))
    })
}

/// At most this many requests for parts fetch the lists that name a file.
pub const PARTS_OF_LISTS: usize = 4;

fn with_listener_at(port: &Port) -> Cluster {
    let listen = format!("127.0.0.1:{}", port.0);
    Cluster::on(Sandbox::new().with("MUSTER_TRANSFER_LISTEN", listen), "30s")
}

#[test]
fn a_random_port_is_used_unless_the_worker_is_behind_a_tunnel() {
    let cluster = Cluster::new();
    let _workers = join_both(&cluster, cluster.nats_port.0);
    cluster.finish(&handed_on(3_000_000));
    let log = cluster.read(cluster.path("make.log"));
    assert!(!log.contains("large files go over NATS"), "{log}");

    let cluster = Cluster::new();
    let (_workers, parts) = two_workers(&cluster);
    cluster.finish(&handed_on(20_000_000));
    assert!(parts.load(SeqCst) > PARTS_OF_LISTS);
    let log = cluster.read(cluster.path("make.log"));
    assert_has(&log, "only the port of NATS is forwarded");
}

#[test]
fn a_large_file_travels_beside_nats() {
    let port = Port::free();
    let cluster = with_listener_at(&port);
    let (_workers, parts) = two_workers(&cluster);
    cluster.finish(&handed_on(20_000_000));
    assert!(parts.load(SeqCst) <= PARTS_OF_LISTS, "{parts:?}");
    cluster.ok("verify");
    assert_eq!(
        fs::read_dir(cluster.home.join("pool/uploads"))
            .unwrap()
            .count(),
        0
    );
}

/// Starts a pool whose listener for transfers is at `real`, and two workers that are told of the port `told`.
fn misdirected(real: &Port, told: u16) -> (Cluster, [Process; 2]) {
    let cluster = with_listener_at(real);
    let [real, told] = [real.0, told].map(|port| format!(r#""port":{port:5}"#));
    let port = relay::start(cluster.nats_port.0, move |payload| {
        let found = payload
            .windows(real.len())
            .position(|it| it == real.as_bytes());
        found.map_or(Fate::Pass, |at| Fate::Overwrite(at, told.clone()))
    });
    let workers = join_both(&cluster, port);
    (cluster, workers)
}

#[test]
fn a_worker_that_cannot_reach_the_listener_uses_nats() {
    // It takes connections and never answers, so a worker waits as it would behind a firewall.
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let real = Port::free();
    let (cluster, _workers) = misdirected(&real, silent.local_addr().unwrap().port());
    cluster.finish(&handed_on(3_000_000));
    cluster.finish(&handed_on(3_000_001));
    for name in ["make.log", "use.log"] {
        assert_has(
            &cluster.read(cluster.path(name)),
            "large files go over NATS",
        );
    }
    silent.set_nonblocking(true).unwrap();
    let tries = std::iter::from_fn(|| silent.accept().ok()).count();
    assert_eq!(tries, 2, "each worker has waited in vain for one file only");
}

#[test]
fn a_cancel_ends_an_upload_that_is_stuck() {
    let real = Port::free();
    let relay = TcpRelay::start(real.0);
    let (cluster, _workers) = misdirected(&real, relay.port);
    relay.to_server.hold_after(2_000_000);
    cluster.submit(&handed_on(40_000_000));
    relay.to_server.await_hold();
    cluster.ok("cancel j1");
    cluster.wait(1);
    assert_eq!(cluster.json("receipt j1 make")["files"][0]["bulky"], true);
}

#[test]
fn an_upload_and_a_download_go_on_where_they_were_when_the_coordinator_was_killed() {
    let real = Port::free();
    let relay = TcpRelay::start(real.0);
    let (mut cluster, _workers) = misdirected(&real, relay.port);
    relay.to_server.hold_after(15_000_000);
    relay.from_server.hold_after(15_000_000);
    cluster.submit(&handed_on(20_000_000));
    for (flow, folder) in [
        (&relay.to_server, "home/pool/uploads"),
        (&relay.from_server, "use/worker/cache"),
    ] {
        wait_until("most of the file has arrived", || {
            let files = fs::read_dir(cluster.path(folder)).unwrap().flatten();
            let mut sizes = files.filter_map(|file| Some(file.metadata().ok()?.len()));
            sizes.any(|size| size > 14_000_000)
        });
        flow.await_hold();
        cluster.coordinator.kill();
        flow.cut();
        cluster.restart_coordinator();
    }
    cluster.wait(0);
    for flow in [&relay.to_server, &relay.from_server] {
        assert!(
            (20_000_000..22_000_000).contains(&flow.passed()),
            "{}",
            flow.passed()
        );
    }
    assert_eq!(cluster.marks("runs").len(), 1);
    cluster.ok("verify");
}
