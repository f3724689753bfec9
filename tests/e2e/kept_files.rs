//! What is kept of the working folder of a unit that has no `outputs`.

use serde_json::json;

use crate::support::*;

#[test]
fn what_a_unit_wrote_is_kept_but_for_caches_environments_and_credentials() {
    let pool = Sandbox::new();
    for name in ["same.txt", "touched.txt", "changed.txt"] {
        pool.write(name, "before\n");
    }
    pool.write("make.sh", "mkdir -p out/kv_cache __pycache__ .cache/hub env/lib hf_cache
        for name in out/model.pt out/kv_cache/model.pt __pycache__/a.pyc .cache/hub/b env/pyvenv.cfg env/lib/c hf_cache/d .env; do echo 1 > $name; done
        printf -- '-----BEGIN OPENSSH PRIVATE KEY-----%070d' 0 > deploy_key
        touch touched.txt; echo after >> changed.txt; ln -s out/model.pt best.pt; mkfifo pipe");
    pool.ok("run -- sh make.sh")
        .says("kept 4 files")
        .says("`muster get j1` brings them")
        .says("not kept, since it looks like credentials: .env, deploy_key");
    assert_eq!(
        pool.got("run"),
        [
            "best.pt",
            "changed.txt",
            "out/kv_cache/model.pt",
            "out/model.pt"
        ]
    );
    assert_eq!(pool.read("../got/run/changed.txt"), "before\nafter\n");
    pool.ok("verify");

    let ran = pool.ok("run --no-outputs -- sh make.sh");
    assert!(!ran.err.contains("note"), "{}", ran.err);
    assert_eq!(pool.got("run"), [""; 0]);
    pool.ok("run --outputs out -- sh make.sh");
    assert_eq!(pool.got("run"), ["out/kv_cache/model.pt", "out/model.pt"]);
}

#[test]
fn kept_files_displace_nothing_and_mean_nothing_to_other_units() {
    let pool = Sandbox::new();
    let plan = r#"units:
  - id: a
    reuse: true
    run: |
      echo out > $MUSTER_OUT/both; echo work > both; echo out > $MUSTER_OUT/nested; mkdir nested; echo > nested/file
      date +%N > random; echo '{"m": 1}' > metrics.json; echo '[{id: extra, run: "true"}]' > next.yaml
  - {id: b, needs: a, run: ls $MUSTER_IN/a}"#;
    pool.finish(plan);
    assert_eq!(pool.units("/id"), ["a", "b"]);
    assert_eq!(pool.metrics("a"), json!({}));
    assert_eq!(pool.ok("logs last b").out, "both\nnested\n");
    assert_eq!(
        pool.got("a"),
        ["both", "metrics.json", "nested", "next.yaml", "random"]
    );
    assert_eq!(pool.read("../got/a/both"), "out\n");
    pool.ok("receipt last a")
        .says("not kept, since $MUSTER_OUT has the same name: both, nested/file");

    // A job that reuses the receipt holds on to its kept files too.
    pool.finish(plan);
    assert_eq!(pool.units("/reason")[0], "reused from j1/a");
    pool.ok("gc j1 --keep-best 0");
    assert_eq!(pool.got("a").len(), 5);
    pool.ok("reproduce j2 a");
    pool.ok("verify");
}

#[test]
fn past_the_limit_files_stay_on_the_worker_until_get_or_gc() {
    let cluster = Cluster::new();
    let _worker = cluster.worker("w", "--slots 1");
    // The units of a job share its limit, which leaves each of these about 100 KiB.
    cluster.submit(
        "units:
  - {id: a, run: 'head -c 300000 /dev/urandom > model.pt; echo small > config.json'}
  - {id: never, matrix: {n: range(200000)}, requires: {never: here}, run: 'true'}",
    );
    wait_until("it is done", || {
        cluster.json("units last a")[0]["state"] == "done"
    });
    let kept = &cluster.json("receipt last a")["kept"]["files"];
    assert_eq!(column(kept, "/bulky"), ["null", "true"]);
    let on_worker = || {
        std::fs::read_dir(cluster.path("w/worker/bulky"))
            .unwrap()
            .count()
    };
    assert_eq!(on_worker(), 1);
    assert_eq!(cluster.got("a"), ["config.json", "model.pt"]);
    assert_eq!(
        std::fs::metadata(cluster.path("got/a/model.pt"))
            .unwrap()
            .len(),
        300_000
    );
    let (status, _) = cluster.call_as(
        &cluster.token(),
        "POST",
        "/api/v1/gc",
        r#"{"job": "j1", "units": ["a"]}"#,
    );
    assert_eq!(status, 200);
    wait_until("the worker drops the file", || on_worker() == 0);
}
