//! Many small files are downloaded with few requests, and each is still checked.

use std::fs;
use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use muster_proto::Hash;

use crate::support::*;

/// One unit has 1,200 files and some odd ones, and 20 others have 20 each.
pub const PLAN: &str = "code: none\nunits:
  - {id: many, run: 'cd $MUSTER_OUT; mkdir -p a/b; seq 1200 | split -l 1 -a 4 - a/b/; seq 9999 > medium; seq 400000 > large; touch empty tool; chmod +x tool'}
  - {id: cell, matrix: {n: range(20)}, run: 'cd $MUSTER_OUT; seq {{n}} 99 | head -20 | split -l 1'}";

/// Checks the files of [`PLAN`] in the folder `got`.
pub fn assert_has_all_files(pool: &Sandbox) {
    let mut sum = pool.program("sh");
    sum.args([
        "-c",
        "cat got/many/a/b/* | cksum; seq 1200 | cksum; find got -type f | wc -l",
    ]);
    let printed = Ran::of(&mut sum).exits(0).out;
    let lines: Vec<&str> = printed.lines().collect();
    assert_eq!(lines, [lines[1], lines[1], "1604"]);
    assert_eq!(pool.read("got/many/large").lines().count(), 400_000);
    assert_eq!(pool.read("got/cell.7/xab"), "8\n");
    let tool = fs::metadata(pool.project.join("got/many/tool")).unwrap();
    assert_eq!(tool.permissions().mode() & 0o777, 0o755);
}

/// Passes connections on to the API, and returns its own port and the count of requests for blobs.
fn count_requests(api: u16) -> (u16, Arc<AtomicUsize>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    let count = Arc::new(AtomicUsize::new(0));
    let counter = count.clone();
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let mut server = TcpStream::connect(("127.0.0.1", api)).unwrap();
            let mut answers = server.try_clone().unwrap();
            let mut to_client = client.try_clone().unwrap();
            let counter = counter.clone();
            std::thread::spawn(move || std::io::copy(&mut answers, &mut to_client));
            std::thread::spawn(move || {
                let mut buffer = [0; 1 << 16];
                while let Ok(length @ 1..) = client.read(&mut buffer) {
                    let text = String::from_utf8_lossy(&buffer[..length]);
                    counter.fetch_add(text.matches("/v1/blobs/").count(), Ordering::SeqCst);
                    server.write_all(&buffer[..length]).ok();
                }
                server.shutdown(Shutdown::Both)
            });
        }
    });
    (port, count)
}

#[test]
fn a_reader_gets_many_files_with_few_requests_and_a_damaged_one_is_named() {
    let cluster = Cluster::new();
    let _worker = cluster.worker("w1", "");
    cluster.finish(PLAN);
    let (port, requests) = count_requests(cluster.api_port.0);
    let mut get = cluster.elsewhere("laptop", "get j1 -o got");
    get.env("MUSTER_SERVER", format!("127.0.0.1:{port}"))
        .env("MUSTER_TOKEN", cluster.new_token("reader", "read-only"));
    Ran::of(&mut get).exits(0);
    assert_has_all_files(&cluster);
    let requests = requests.load(Ordering::SeqCst);
    assert!((1..=8).contains(&requests), "{requests} requests");

    let hash = Hash::of(cluster.read("got/many/medium").as_bytes());
    let stored = cluster.home.join(format!("pool/blobs/{hash:.2}/{hash}"));
    fs::write(&stored, "damaged").unwrap();
    cluster
        .run("get j1 -o again")
        .exits(4)
        .says("medium: the bytes");
    assert!(!cluster.project.join("again/many/medium").exists());
    fs::remove_file(stored).unwrap();
    cluster.run("get j1 -o again").exits(4).says("medium: ");
}

#[test]
fn a_second_get_removes_what_an_interrupted_one_left_and_names_a_folder_in_its_way() {
    let pool = Sandbox::new();
    pool.finish("units: [{id: a, run: 'cd $MUSTER_OUT; mkdir d; echo 1 > d/x; echo 2 > y'}]");
    pool.write("got/a/d/.muster-download-3kQz8a", "half");
    pool.write("got/a/y/mine", "kept");
    let refused = pool.run("get last -o got").exits(2);
    refused.says("the folder got/a/y has its name");
    fs::rename(pool.project.join("got/a/y"), pool.project.join("moved")).unwrap();
    pool.ok("get last -o got");
    assert_eq!(pool.read("got/a/y"), "2\n");
    let left = fs::read_dir(pool.project.join("got/a/d")).unwrap();
    assert_eq!(
        Vec::from_iter(left.map(|it| it.unwrap().file_name())),
        ["x"]
    );
}
