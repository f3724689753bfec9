//! The 48-cell PyTorch example on one real GPU: `vram: auto`, against one at a time and against fixed
//! numbers at once. It needs a GPU that nothing else uses, and PyTorch in `python3`.
#![allow(clippy::unwrap_used)]

#[path = "../tests/support/mod.rs"]
mod support;

use std::time::Instant;

use support::{ROOT, Sandbox, wait_until};

const CELLS: u32 = 48;

/// Runs `cells` of the example, and returns the runs per minute. No cell may be lost.
fn rate(pool: &Sandbox, label: &str, cells: u32, flags: &str) -> f64 {
    let sample = if cells < CELLS { format!("--count {cells}") } else { String::new() };
    let started = Instant::now();
    let status = pool.json(&format!("run {ROOT}/examples/pytorch/plan.yaml {sample} {flags}"));
    let rate = f64::from(cells) * 60.0 / started.elapsed().as_secs_f64();
    assert_eq!(status["counts"]["done"], cells);
    println!("{label:<14} {cells:>5}  {rate:>8.1}");
    rate
}

/// A unit that holds most of the card is cancelled, and the next one must be able to take as much.
fn check_cancel(pool: &Sandbox) {
    pool.write(
        "hold.py",
        "import sys, time, torch\nheld = torch.empty(torch.cuda.mem_get_info()[1] * 7 // 10, dtype=torch.uint8, device='cuda')\n\
         print('holding')\ntime.sleep(float(sys.argv[1]))",
    );
    pool.submit("defaults: {gpus: 1}\nunits: [{id: first, run: python3 hold.py 600}, {id: next, run: python3 hold.py 0}]");
    wait_until("the first unit holds the card", || pool.ok("logs last first").out.contains("holding"));
    pool.ok("cancel last first");
    pool.wait(1);
    assert_eq!(pool.units("/state"), ["cancelled", "done"]);
    println!("a cancelled unit's memory was free before the next started");
}

fn main() {
    let cores = std::thread::available_parallelism().unwrap().get() as u32;
    let visible = std::env::var("CUDA_VISIBLE_DEVICES").unwrap_or_else(|_| "0".to_owned());
    let pool = Sandbox::new()
        .with("MUSTER_SLOTS", cores.to_string())
        .with("CUDA_VISIBLE_DEVICES", visible.split(',').next().unwrap());
    let worker = pool.json("workers")[0].clone();
    assert!(worker["gpus"][0].is_object(), "this benchmark needs a GPU: {}", worker["no_gpus"]);
    let memory_mib = worker["gpus"][0]["memory_mib"].as_u64().unwrap();
    println!(
        "{} with {memory_mib} MiB, {cores} cores\nat once        cells  runs/min",
        worker["gpus"][0]["name"]
    );

    // The first run pays for reading PyTorch from disk.
    rate(&pool, "(warm-up)", 1, "--vram whole");
    let alone = rate(&pool, "1", 4, "--vram whole");
    let mut by_hand = Vec::new();
    for at_once in [cores / 4, cores / 2, cores].into_iter().filter(|&at_once| at_once > 1) {
        let flags =
            format!("--max-parallel {at_once} --vram {}MiB", (memory_mib - 1024) / u64::from(at_once));
        by_hand.push(rate(&pool, &at_once.to_string(), (at_once * 3).min(CELLS), &flags));
    }
    let auto = rate(&pool, "vram: auto", CELLS, "");
    let best = by_hand.into_iter().fold(alone, f64::max);
    println!(
        "auto gives {:.1} times one at a time, and {:.0}% of the best by hand",
        auto / alone,
        100.0 * auto / best
    );
    check_cancel(&pool);
}
