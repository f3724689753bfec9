//! Cells share a large input, and a unit that tries to change it harms no other.

use std::fs;
use std::process::Command;

use crate::support::*;

/// A unit that makes a file of 20 MB and a small one.
pub const MAKER: &str = "{id: make, run: 'mkdir $MUSTER_OUT/d; cd $MUSTER_OUT/d; yes | head -c 20000000 > model; echo small > note'}";
/// What `cksum` prints for the large file.
const CHECKSUM: &str = "2554386099 20000000";
/// Shell that waits until three cells have come this far.
const MEET: &str = "echo >> $MARKS/met; while [ $(wc -l < $MARKS/met) -lt 3 ]; do sleep 0.02; done";

/// Returns a plan with `cells` cells, which run `script` with the large input in `$M`.
fn plan(cells: u32, script: &str) -> String {
    let script = serde_json::to_string(&format!("M=$MUSTER_IN/make/d/model; {script}")).unwrap();
    format!(
        "code: none\nunits: [{MAKER}, {{id: use, needs: make, outputs: [], matrix: {{n: range({cells})}}, run: {script}}}]"
    )
}

/// Returns the local pool, and one that isolates its units. They are outside `/tmp`, so that those can leave marks.
fn pools() -> [Sandbox; 2] {
    let pool = || Sandbox::within("/var/tmp".as_ref());
    [pool(), pool().with("MUSTER_ISOLATE", "1")]
}

/// Whether a copy takes no room in `pool`, in which case its worker shares nothing.
pub fn can_clone(pool: &Sandbox) -> bool {
    fs::write(pool.path("original"), "x").unwrap();
    let mut copy = Command::new("cp");
    copy.args(["--reflink=always", "original", "clone"]);
    Ran::of(copy.current_dir(pool.path(""))).code == 0
}

fn log(pool: &Sandbox, cell: u32) -> String {
    pool.ok(&format!("logs last use.{cell}")).out
}

#[test]
fn cells_have_one_file_which_stands_still_while_others_come_and_go() {
    for pool in pools() {
        // The first cell outlasts all others, which run three at a time.
        pool.finish(&plan(
            9,
            "set -e; before=$(stat -c %z $M); stat -c %i $M >> $MARKS/inodes; cksum < $M; cat $MUSTER_IN/make/d/note
             while [ {{n}} = 0 -a $(wc -l < $MARKS/inodes) -lt 9 ]; do sleep 0.02; done
             test \"$before\" = \"$(stat -c %z $M)\"",
        ));
        let mut inodes = pool.marks("inodes");
        assert_eq!(inodes.len(), 9);
        inodes.dedup();
        assert_eq!(inodes.len() == 1, !can_clone(&pool), "{inodes:?}");
        (0..9).for_each(|cell| assert_eq!(log(&pool, cell), format!("{CHECKSUM}\nsmall\n")));
        let left = fs::read_dir(pool.home.join("worker/shared-inputs")).unwrap();
        assert_eq!(left.count(), 0);
    }
}

#[test]
fn a_shared_input_is_a_plain_file_to_scripts() {
    let pool = Sandbox::new();
    pool.finish(&plan(
        6,
        "set -e; find $MUSTER_IN -type f -printf '%P %m\\n' | sort; test \"$(realpath $M)\" = \"$M\"
         tar cf all.tar -C $MUSTER_IN make; cp -a $MUSTER_IN/make own; chmod -R u+w own; echo more >> own/d/model
         cksum < $M; chmod u+w $MUSTER_IN/make/d; touch $MUSTER_IN/make/d/index",
    ));
    let printed = format!("make/d/model 444\nmake/d/note 444\n{CHECKSUM}\n");
    (0..6).for_each(|cell| assert_eq!(log(&pool, cell), printed));
    assert_eq!(pool.units("/attempts"), ["1"; 7]);
}

#[test]
fn a_large_compressed_input_can_be_unpacked_where_it_is() {
    let pool = Sandbox::new();
    pool.finish(
        "units:
          - {id: make, run: 'head -c 17000000 /dev/urandom | gzip -1 > $MUSTER_OUT/data.gz'}
          - {id: use, needs: make, run: 'cd $MUSTER_IN/make && chmod u+w . && gunzip data.gz && wc -c < data'}",
    );
    assert_eq!(pool.ok("logs last use").out, "17000000\n");
}

#[test]
fn a_unit_that_changes_its_input_changes_only_its_own() {
    let changes = [
        "touch -r $M time; chmod u+w $M; printf X | dd of=$M conv=notrunc status=none; touch -r time $M",
        // It does not wait for the file, and so is refused at once.
        "chmod u+w $M; truncate -s 5 $M",
        "chmod u+w $MUSTER_IN/make/d $M; mv $M mine; M=mine; echo more >> $M",
    ];
    for pool in pools() {
        for change in changes {
            for mark in ["met", "changed"] {
                fs::remove_file(pool.path("marks").join(mark)).ok();
            }
            pool.finish(&plan(
                5,
                &format!(
                    "{MEET}; if [ {{{{n}}}} = 0 ]; then {change}; echo > $MARKS/changed; fi
                     until [ -e $MARKS/changed ]; do sleep 0.02; done; cksum < $M | tee -a $MARKS/seen.{{{{n}}}}"
                ),
            ));
            assert_ne!(log(&pool, 0).trim(), CHECKSUM, "{change}");
            let names_the_file = pool
                .ok("events last")
                .out
                .contains("shared input make/d/model");
            assert_eq!(names_the_file, !can_clone(&pool), "{change}");
            for cell in 1..5 {
                // Not even an attempt that does not count has read a changed byte.
                let seen = pool.marks(&format!("seen.{cell}"));
                assert!(seen.iter().all(|sum| sum == CHECKSUM), "{change}: {seen:?}");
                assert_eq!(log(&pool, cell).trim(), CHECKSUM);
            }
        }
    }
}

#[test]
fn a_unit_that_changes_its_input_does_not_disturb_another_job() {
    let pool = Sandbox::new();
    let reader = pool.submit(&plan(
        1,
        &format!("echo >> $MARKS/runs; {GATE}; cksum < $M"),
    ));
    pool.await_marks("runs", 1);
    pool.finish(&plan(1, "chmod u+w $M; echo more >> $M"));
    pool.open_gate();
    pool.ok(&format!("wait {reader}"));
    assert_eq!(
        pool.ok(&format!("logs {reader} use.0")).out.trim(),
        CHECKSUM
    );
    assert_eq!(pool.marks("runs").len(), 1);
}

#[test]
fn a_bulky_input_is_safe_on_the_worker_that_has_its_only_copy() {
    let pool = Sandbox::new();
    let plan = plan(2, "cksum < $M; chmod u+w $M; echo more >> $M");
    pool.finish(&plan.replace("id: make,", "id: make, bulky: [d/model],"));
    (0..2).for_each(|cell| assert_eq!(log(&pool, cell).trim(), CHECKSUM));
    pool.ok("get last make -o got");
}

#[test]
fn cells_go_on_through_a_restart_of_their_worker() {
    let cluster = Cluster::new();
    let _worker = cluster.worker("w1", "");
    cluster.submit(&plan(
        2,
        &format!("echo >> $MARKS/runs; {GATE}; cksum < $M"),
    ));
    cluster.await_marks("runs", 2);
    Ran::of(&mut cluster.elsewhere("w1", "worker --restart")).exits(0);
    cluster.open_gate();
    cluster.wait(0);
    assert_eq!(cluster.marks("runs").len(), 2);
}

#[test]
fn a_cell_that_has_removed_its_jobs_copy_of_an_input_goes_on_through_two_restarts() {
    let cluster = Cluster::new();
    let _worker = cluster.worker("w1", "--slots 2");
    // The first job has the cache's file, so the second gets a copy.
    for (runs, script) in [(1, ""), (2, "chmod u+w $MUSTER_IN/make/d; rm -f $M;")] {
        cluster.submit(&plan(1, &format!("{script} echo >> $MARKS/runs; {GATE}")));
        cluster.await_marks("runs", runs);
    }
    for _ in 0..2 {
        Ran::of(&mut cluster.elsewhere("w1", "worker --restart")).exits(0);
    }
    cluster.open_gate();
    cluster.ok("wait j1");
    cluster.ok("wait j2");
    assert_eq!(cluster.marks("runs").len(), 2);
}

#[test]
fn the_attributes_that_a_unit_gives_its_input_do_not_reach_the_next_job() {
    let pool = Sandbox::within("/var/tmp".as_ref());
    let python = |code: &str| {
        plan(
            1,
            &format!("python3 -c 'import os, sys; m = sys.argv[1]; {code}' $M"),
        )
    };
    pool.finish(&python(
        r#"os.chmod(m, 0o644); os.setxattr(m, "user.note", b"x"); os.utime(m, (1, 1))"#,
    ));
    pool.finish(&python(
        r#"print("user.note" in os.listxattr(m), os.stat(m).st_mtime == 1, oct(os.stat(m).st_mode))"#,
    ));
    assert_eq!(log(&pool, 0).trim(), "False False 0o100444");
}

#[test]
fn a_change_while_no_worker_runs_leaves_neither_a_result_nor_a_checkpoint() {
    let cluster = Cluster::new();
    let mut worker = cluster.worker("w1", "--linger 5m");
    cluster.submit(&plan(
        2,
        &format!(
            "echo >> $MARKS/runs; {GATE}
             if [ {{{{n}}}} = 0 ]; then touch -r $M time; chmod u+w $M; printf X | dd of=$M conv=notrunc status=none; touch -r time $M; echo > $MARKS/changed; fi
             until [ -e $MARKS/changed ]; do sleep 0.02; done
             cksum < $M >> $MUSTER_CHECKPOINT/sums; cat $MUSTER_CHECKPOINT/sums; echo >> $MARKS/ended"
        ),
    ));
    cluster.await_marks("runs", 2);
    worker.kill();
    cluster.open_gate();
    cluster.await_marks("ended", 2);
    let _worker = cluster.worker("w1", "");
    cluster.wait(0);
    assert_eq!(log(&cluster, 1).trim(), CHECKSUM);
}
