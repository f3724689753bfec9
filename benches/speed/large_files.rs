//! Measures how long a large artifact takes from a worker to the pool, and on to another worker.

use std::fs::File;
use std::io::{self, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use muster_proto::ids::Hashing;
use muster_proto::limits::MIB;
use rand::{Rng, SeedableRng};

use crate::delay_line::{DelayLine, NEAR, has_own_network};
use crate::measure::{compare, sandbox, seconds};
use crate::support::{Port, Sandbox};

const ROUNDS: usize = 3;
/// Two workers take one type each, so that the file has to travel.
const PLAN: &str = "code: none
units:
  - {id: make, type: make, run: 'mv $MARKS/model $MUSTER_OUT/'}
  - {id: use, type: use, needs: make, run: 'test -s $MUSTER_IN/make/model'}";

/// The size of the artifact: 1 GiB, or as many MiB as `SPEED_ARTIFACT_MIB` says.
fn artifact_bytes() -> u64 {
    std::env::var("SPEED_ARTIFACT_MIB").map_or(1024, |mib| mib.parse::<u64>().unwrap()) * MIB
}

/// Writes a file that nothing could compress, and waits until the disk has it.
fn write_model(path: &Path, size: u64) {
    let mut block = vec![0; MIB as usize];
    rand_chacha::ChaCha8Rng::seed_from_u64(1).fill_bytes(&mut block);
    let mut file = File::create(path).unwrap();
    for number in 0..size / MIB {
        block[..8].copy_from_slice(&number.to_be_bytes());
        file.write_all(&block).unwrap();
    }
    file.sync_all().unwrap();
}

/// Uses and frees the memory that the copies will take in the page cache. A virtual machine gives idle memory back to its
/// host, and getting it again takes longer than the copying. That would slow whichever side happens to need more of it.
fn warm_memory(file_bytes: u64) {
    std::hint::black_box(vec![1_u8; 3 * file_bytes as usize]);
}

/// Sends all of `source` from one end of a connection to `out` at the other.
fn send(source: impl Read + Send, (mut from, to): (TcpStream, TcpStream), out: &mut impl Write) {
    let buffered = MIB as usize / 4;
    std::thread::scope(|scope| {
        scope.spawn(move || {
            io::copy(&mut BufReader::with_capacity(buffered, source), &mut from).unwrap()
        });
        io::copy(&mut BufReader::with_capacity(buffered, to), out).unwrap();
    });
}

/// Copies a file over TCP on loopback, hashes it as it arrives, and syncs it.
fn copy_hash_and_sync(from: &Path, to: &Path) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let sender = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let copy = File::create(to).unwrap();
    let mut out = Hashing::new(&copy);
    send(
        File::open(from).unwrap(),
        (sender, listener.accept().unwrap().0),
        &mut out,
    );
    std::hint::black_box(out.finish());
    copy.sync_all().unwrap();
}

fn over_plain_tcp() -> f64 {
    let folder = sandbox();
    let [first, second, third] = ["first", "second", "third"].map(|name| folder.path(name));
    write_model(&first, artifact_bytes());
    warm_memory(artifact_bytes());
    seconds(|| {
        copy_hash_and_sync(&first, &second);
        copy_hash_and_sync(&second, &third);
    })
}

/// The seconds from the submission of [`PLAN`] to its end, in a new pool that runs its own nats-server at `host`.
/// `place` puts a worker where it is to run.
fn through_a_pool(size: u64, host: &str, flags: &str, place: impl Fn(Command) -> Command) -> f64 {
    let pool: Sandbox = sandbox();
    let nats = Port::free();
    let coordinator = pool.serve(&format!(
        "--listen 127.0.0.1:0 --nats-listen {host}:{} {flags}",
        nats.0
    ));
    let invite = pool.json("invite")["invite"].as_str().unwrap().to_owned();
    let workers = ["make", "use"].map(|name| {
        let line = format!("worker --join {invite} --name {name} --types {name}");
        pool.join(name, &mut place(pool.elsewhere(name, &line)))
    });
    write_model(&pool.path("marks/model"), size);
    warm_memory(size);
    let took = seconds(|| pool.finish(PLAN));
    let phase = |unit: &str, name: &str| {
        let millis = &pool.json(&format!("receipt last {unit}"))["phases"][name];
        millis.as_f64().unwrap_or(0.0) / 1000.0
    };
    let peak = workers.iter().chain([&coordinator]).map(|it| it.peak_mib());
    println!(
        "    ({:.2} s to the pool, {:.2} s from it; at most {} MiB in a process)",
        phase("make", "upload_ms"),
        phase("use", "fetch_ms"),
        peak.max().unwrap()
    );
    took
}

pub fn artifact() {
    println!(
        "{} MiB from a worker to the pool and on to another worker",
        artifact_bytes() / MIB
    );
    let with = |flags| {
        Some(through_a_pool(
            artifact_bytes(),
            "127.0.0.1",
            flags,
            |command| command,
        ))
    };
    compare(
        ROUNDS,
        ("plain TCP", &over_plain_tcp),
        &mut [
            ("muster", &mut || with("")),
            ("over NATS", &mut || with("--transfer-listen off")),
        ],
    );
}

/// The seconds that one TCP connection takes to bring `size` bytes from the far end, and another to take them back.
fn there_and_back(line: &DelayLine, size: u64) -> f64 {
    let listener = TcpListener::bind((NEAR, 0)).unwrap();
    let address = listener.local_addr().unwrap();
    let connect = || {
        let far = line.at_far_end(|| TcpStream::connect(address).unwrap());
        (far, listener.accept().unwrap().0)
    };
    seconds(|| {
        send(io::repeat(7).take(size), connect(), &mut io::sink());
        let (far, near) = connect();
        send(io::repeat(7).take(size), (near, far), &mut io::sink());
    })
}

pub fn distant() {
    if !has_own_network("distant") {
        return;
    }
    println!("the same with both workers at a round trip of 50 ms");
    let logs = sandbox();
    let line = DelayLine::start(&logs, Duration::from_millis(50));
    let speed = |size: u64, seconds: f64| 2.0 * size as f64 / seconds / 1e6;
    let tcp = speed(artifact_bytes(), there_and_back(&line, artifact_bytes()));
    println!("  plain TCP    {tcp:>5.1} MB/s, with no hash and no disk");
    for (name, size, flags) in [
        ("muster", artifact_bytes(), ""),
        ("over NATS", artifact_bytes() / 4, "--transfer-listen off"),
    ] {
        let own = speed(
            size,
            through_a_pool(size, NEAR, flags, |it| line.far_away(&it)),
        );
        let share = 100.0 * own / tcp;
        println!(
            "  {name:<12} {own:>5.1} MB/s  {share:.0}%, with {} MiB",
            size / MIB
        );
    }
}
