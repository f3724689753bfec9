//! No upload, download, backup, `gc` or slow client holds up a heartbeat or another user.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use crate::relay::{self, Fate};
use crate::support::*;

/// More than the sockets' buffers hold, so that the coordinator has to wait for its reader.
const LARGE: &str = "units: [{id: a, run: 'head -c 16000000 /dev/zero > $MUSTER_OUT/x'}]";

fn connect(cluster: &Cluster) -> TcpStream {
    let stream = TcpStream::connect(("127.0.0.1", cluster.api_port.0)).unwrap();
    stream
        .set_read_timeout(Some(Duration::from_secs(120)))
        .unwrap();
    stream
}

/// Sends the head of a request, with more `headers`, each of which ends its line.
fn begin(cluster: &Cluster, method: &str, route: &str, headers: &str) -> TcpStream {
    let mut stream = connect(cluster);
    let token = cluster.token();
    let head = format!(
        "{method} /api/v1{route} HTTP/1.1\r\nHost: pool\r\nAuthorization: Bearer {token}\r\n{headers}\r\n"
    );
    stream.write_all(head.as_bytes()).unwrap();
    stream
}

/// Reads the start of an answer, and no more.
fn stalled_download(cluster: &Cluster, route: &str) -> TcpStream {
    let mut stream = begin(cluster, "GET", route, "");
    let mut start = [0; 1024];
    stream.read_exact(&mut start).unwrap();
    assert!(start.starts_with(b"HTTP/1.1 200"));
    stream
}

fn has(payload: &[u8], word: &str) -> bool {
    String::from_utf8_lossy(payload).contains(word)
}

#[test]
fn stalled_downloads_and_uploads_hold_up_no_receipt() {
    let cluster = Cluster::new();
    let _worker = cluster.worker("w1", "");
    cluster.finish(LARGE);
    let blob = format!("/blobs/{}", muster_proto::Hash::of(&vec![0; 16_000_000]));
    let mut stalled = Vec::new();
    for _ in 0..70 {
        stalled.push(stalled_download(&cluster, &blob));
        stalled.push(begin(
            &cluster,
            "PUT",
            &blob,
            "Content-Length: 16000000\r\n",
        ));
    }
    cluster.finish("units: [{id: a, run: 'seq 99999 > $MUSTER_OUT/x'}]");
    cluster.ok("get last -o got");
}

#[test]
fn a_stuck_upload_costs_no_lease_and_gc_spares_what_has_arrived() {
    let cluster = Cluster::hasty();
    let packs = Arc::new(AtomicUsize::new(0));
    let heartbeats = Arc::new(AtomicUsize::new(0));
    let is_stuck = Arc::new(AtomicBool::new(true));
    let port = relay::start(cluster.nats_port.0, {
        let packs = packs.clone();
        let heartbeats = heartbeats.clone();
        let is_stuck = is_stuck.clone();
        move |payload| {
            if has(payload, r#"{"sync""#) {
                heartbeats.fetch_add(1, Ordering::SeqCst);
            }
            // Nothing behind the third pack gets through on its connection.
            if has(payload, "put_pack") && packs.fetch_add(1, Ordering::SeqCst) == 2 {
                wait_until("the upload may go on", || !is_stuck.load(Ordering::SeqCst));
            }
            Fate::Pass
        }
    });
    let _worker = cluster.join("w1", &mut cluster.worker_command("w1", port, ""));
    // No two of these fit into one pack.
    cluster.submit(
        "units: [{id: a, run: 'for n in 1 2 3 4; do head -c 400000 /dev/urandom > $MUSTER_OUT/$n; done'}]",
    );
    wait_until("the upload is stuck", || packs.load(Ordering::SeqCst) == 3);
    assert_eq!(cluster.json("gc")["files"], 0);
    let before = heartbeats.load(Ordering::SeqCst);
    wait_until("two lease periods have passed", || {
        heartbeats.load(Ordering::SeqCst) > before + 9
    });
    is_stuck.store(false, Ordering::SeqCst);
    cluster.wait(0);
    assert_eq!(cluster.events("lease_expired").len(), 0);
    assert_eq!(packs.load(Ordering::SeqCst), 4);
    assert_eq!(cluster.json("gc j1 --keep-best 0")["files"], 4);
}

#[test]
fn gc_spares_a_file_that_a_user_has_uploaded_and_not_yet_submitted() {
    let cluster = Cluster::new();
    let blob = format!("/api/v1/blobs/{}", muster_proto::Hash::of(b"code"));
    assert_eq!(
        cluster.call_as(&cluster.token(), "PUT", &blob, "code").0,
        200
    );
    cluster.ok("gc");
    assert_eq!(
        cluster.call_as(&cluster.token(), "GET", &blob, "").1,
        "code"
    );
}

#[test]
fn gc_waits_for_a_stalled_backup_and_nothing_waits_for_gc() {
    let cluster = Cluster::new();
    let _worker = cluster.worker("w1", "");
    cluster.finish(LARGE);
    let backup = stalled_download(&cluster, "/backup");
    let mut gc = Process::start(
        &mut cluster.command("gc j1 --keep-best 0"),
        &cluster.path("gc.log"),
    );
    wait_until("gc waits", || {
        cluster
            .read(cluster.path("coordinator.log"))
            .contains("gc waits")
    });
    // Like studies and campaigns, these two keep `gc` away while they read stored files.
    cluster.ok("verify");
    cluster.finish("units: [{id: a, reuse: true, run: 'echo 1 > $MUSTER_OUT/x'}]");
    assert!(!gc.has_ended());
    drop(backup);
    assert_eq!(gc.await_end(), Some(0));
}

#[test]
fn more_silent_connections_than_there_is_room_for_do_not_hang_the_api() {
    let mut cluster = Cluster::new();
    cluster.coordinator.kill();
    let flags = format!(
        "--nats nats://127.0.0.1:{} --listen 127.0.0.1:{}",
        cluster.nats_port.0, cluster.api_port.0
    );
    let mut limited = inside(
        &["prlimit", "--nofile=128"],
        &cluster.command(&format!("coordinator {flags}")),
    );
    cluster.coordinator = Process::start(&mut limited, &cluster.path("coordinator.log"));
    wait_until("it listens", || {
        TcpStream::connect(("127.0.0.1", cluster.api_port.0)).is_ok()
    });
    let mut silent: Vec<_> = (0..40).map(|_| connect(&cluster)).collect();
    // It has room for 32, so it answers only after it has closed some.
    assert_eq!(http(&cluster.api_port, "GET", "/healthz", &[], "").0, 200);
    assert_eq!(silent[20].read(&mut [0]).unwrap(), 0);
}

#[test]
#[ignore = "it waits a minute for the time limits"]
fn a_connection_that_stalls_before_or_in_a_request_is_closed() {
    let cluster = Cluster::new();
    let silent = connect(&cluster);
    let idle_after_an_answer = begin(&cluster, "GET", "/pool", "");
    let without_its_body = begin(&cluster, "POST", "/gc", "Content-Length: 2\r\n");
    for mut stream in [silent, idle_after_an_answer, without_its_body] {
        stream
            .read_to_end(&mut Vec::new())
            .expect("the coordinator hangs up");
    }
}
