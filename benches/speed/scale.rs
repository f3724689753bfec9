//! Measures how a pool copes with a very large matrix, and how soon it is back after a crash.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use crate::fake_workers::Ghosts;
use crate::measure::{SHRINK, cluster, count, median, sandbox, seconds};
use crate::support::{Cluster, Ran, wait_until};

/// A job has at most a million units, and one of them stays pending.
const DONE: u64 = 999_999 / SHRINK;

fn time_restart(cluster: &mut Cluster) -> f64 {
    cluster.coordinator.kill();
    seconds(|| (cluster.restart_coordinator(), cluster.ok("status j1")))
}

/// The seconds that a cell costs.
fn run_cells(cells: u64) -> f64 {
    let mut cluster = cluster();
    // A job has at most a million units, so the larger has a cell less. Its last unit keeps it live.
    let has_join = cells < 1_000_000;
    let join = "{id: join, needs: a, run: 'ls $MUSTER_IN | wc -l'}";
    let last = if has_join { join } else { "{id: last, run: x}" };
    let cells = cells - u64::from(!has_join);
    cluster.submit(&format!(
        "code: none\nunits: [{{id: a, type: fake, matrix: {{n: range({cells})}}, run: x}}, {last}]"
    ));
    let queued = median((0..9).map(|_| seconds(|| cluster.json("status j1"))));
    let early_restart = time_restart(&mut cluster);
    let started = Instant::now();
    let fake_workers = Ghosts::start(&cluster, 8, 16, true);
    let mut asked = Vec::new();
    let mut done = 0;
    while done < cells {
        assert!(
            started.elapsed() < Duration::from_secs(3600),
            "only {done} are done"
        );
        sleep(Duration::from_millis(100));
        asked.push(seconds(|| done = count(&cluster, "j1", "done")));
    }
    let cost = started.elapsed().as_secs_f64() / cells as f64;
    let peak = cluster.coordinator.peak_mib();
    drop(fake_workers);
    let slowest = asked.iter().copied().fold(0.0, f64::max);
    println!(
        "  {cells} cells: {:.0} µs each, in at most {peak} MiB",
        cost * 1e6
    );
    println!(
        "    `status`: {queued:.3} s with all queued; {:.3} s under load, at worst {slowest:.3} s",
        median(asked)
    );
    println!("    a restart after kill -9: {early_restart:.2} s with all queued");
    if has_join {
        let _worker = cluster.worker("w1", "--types run");
        println!(
            "    the join over them: {:.1} s",
            seconds(|| cluster.wait(0))
        );
        assert_eq!(cluster.ok("logs j1 join").out.trim(), cells.to_string());
    }
    cost
}

pub fn cells() {
    println!("one job on 8 simulated workers × 16 slots");
    let [tenth, whole] = [100_000, 1_000_000].map(run_cells);
    println!(
        "  a cell of the larger job costs {:.2} times one of the smaller",
        whole / tenth
    );
}

fn copy_folder(from: &Path, to: &Path) {
    Ran::of(Command::new("cp").arg("-aT").arg(from).arg(to)).exits(0);
}

/// Returns the folder of a pool in which a million units are done. Making it takes minutes, so it is kept.
fn pool_with_a_million_done() -> PathBuf {
    let kept = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("{DONE}-done"));
    if !kept.exists() {
        let mut cluster = cluster();
        // The last unit keeps the job live, so that a start must read it.
        cluster.submit(&format!(
            "code: none\nunits: [{{id: a, type: fake, matrix: {{n: range({DONE})}}, run: x}}, {{id: last, run: x}}]"
        ));
        let _workers = Ghosts::start(&cluster, 8, 16, true);
        while count(&cluster, "j1", "done") < DONE {
            sleep(Duration::from_secs(1));
        }
        cluster.coordinator.kill();
        let draft = kept.with_extension("draft");
        copy_folder(&cluster.home.join("pool"), &draft);
        fs::rename(draft, &kept).unwrap();
    }
    kept
}

pub fn restart() {
    println!("from kill -9 to the answer of `status`, with {DONE} units done");
    let kept = pool_with_a_million_done();
    let sandbox = sandbox();
    fs::create_dir_all(&sandbox.home).unwrap();
    copy_folder(&kept, &sandbox.home.join("pool"));
    let store = sandbox.home.join("pool/store.redb");
    fs::File::open(&store).unwrap().sync_all().unwrap();
    let mut cluster = Cluster::on(sandbox, "30s");
    let mut calm = Vec::new();
    let mut busy = Vec::new();
    let mut read = Vec::new();
    for job in ["j2", "j3", "j4"] {
        sleep(Duration::from_secs(1));
        calm.push(time_restart(&mut cluster));
        cluster
            .submit("code: none\nunits: [{id: a, type: fake, matrix: {n: range(50000)}, run: x}]");
        let workers = Ghosts::start(&cluster, 8, 16, true);
        wait_until("units end", || count(&cluster, job, "done") > 2_000);
        busy.push(time_restart(&mut cluster));
        drop(workers);
        cluster.ok(&format!("cancel {job}"));
        read.push(seconds(|| {
            Ran::of(Command::new("cksum").arg(&store)).exits(0)
        }));
    }
    let mib = store.metadata().unwrap().len() >> 20;
    println!(
        "  `cksum` reads the store's {mib} MiB in {:.2} s",
        median(read)
    );
    println!("  {:.2} s a second after the last commit", median(calm));
    println!("  {:.2} s amid a stream of commits", median(busy));
}
