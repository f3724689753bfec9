//! A real `torchrun` on two nodes. The test starts itself again in a network namespace, which is the first machine,
//! and makes a second one behind a virtual cable.

use std::process::Command;

use crate::support::*;

const NAME: &str = "nodes::torchrun::a_training_finishes_although_the_worker_of_one_node_is_killed";
const STEPS: u64 = 30;

/// Runs the test inside a network namespace of its own, where this function returns true.
fn is_inside_a_namespace() -> bool {
    if std::env::var_os("IS_INSIDE_TEST_NETWORK").is_some() {
        return true;
    }
    let mut command = Command::new("unshare");
    command
        .args(["-rnpf", "--kill-child", "--mount-proc"])
        .arg(std::env::current_exe().unwrap())
        .args(["--ignored", "--exact", NAME])
        .env("IS_INSIDE_TEST_NETWORK", "1");
    let ran = Ran::of(&mut command);
    assert!(ran.out.contains("ok. 1 passed"), "{}\n{}", ran.out, ran.err);
    false
}

/// Makes this machine 10.77.0.1, and returns the process that holds the network of 10.77.0.2.
fn connect_second_machine(pool: &Sandbox) -> Process {
    let holder = Process::start(
        Command::new("unshare").args(["-n", "sleep", "infinity"]),
        &pool.path("holder.txt"),
    );
    let pid = holder.pid();
    let network = |process: &str| std::fs::read_link(format!("/proc/{process}/ns/net")).unwrap();
    wait_until("the second network exists", || {
        network(&pid.to_string()) != network("self")
    });
    let script = format!(
        "PATH=$PATH:/usr/sbin
        ip link add first type veth peer name second netns {pid}
        ip link set lo up; ip addr add 10.77.0.1/24 dev first; ip link set first up
        nsenter -t {pid} -n sh -ec 'ip link set lo up; ip addr add 10.77.0.2/24 dev second; ip link set second up'"
    );
    Ran::of(Command::new("sh").args(["-ec", &script])).exits(0);
    holder
}

#[test]
#[ignore = "needs the large frameworks"]
fn a_training_finishes_although_the_worker_of_one_node_is_killed() {
    if !is_inside_a_namespace() {
        return;
    }
    let pool = crate::frameworks::with_script("with_two_nodes");
    let second_machine = connect_second_machine(&pool);
    let _coordinator = pool.serve("--listen 127.0.0.1:0 --nats-listen 10.77.0.1:4222 --lease 10s");
    let invite = pool.ok("invite --host 10.77.0.1").out;
    let join = invite.trim().strip_prefix("muster ").unwrap();
    let _near = pool.join(
        "near",
        &mut pool.elsewhere("near", &format!("{join} --name near")),
    );
    let start_far = |name: &str| {
        let mut command = pool.program("nsenter");
        command
            .args([
                "-t",
                &second_machine.pid().to_string(),
                "-n",
                env!("CARGO_BIN_EXE_muster"),
            ])
            .args(join.split_whitespace())
            .args(["--name", name])
            .env("MUSTER_HOME", pool.path(name));
        pool.join(name, &mut command)
    };
    let mut far = start_far("far");
    assert_eq!(
        column(&pool.json("workers"), "/address"),
        ["10.77.0.2", "10.77.0.1"]
    );

    pool.submit("units: [{id: t, nodes: 2, checkpoint: shards, checkpoint_every: 500ms, run: torchrun train.py}]");
    pool.await_marks("waiting", 2);
    wait_until("the pool has the shards", || {
        !pool.events("progress_saved").is_empty()
    });
    far.kill();
    // Another home has none of the killed worker's files.
    let _other = start_far("other");
    pool.ok("wait last --timeout 10m");

    assert_eq!(pool.units("/attempts"), ["2"]);
    assert_eq!(pool.events("lease_expired").len(), 1);
    for node in 0..2 {
        pool.ok(&format!("logs last t --node {node}"))
            .says("resumed at step 10")
            .says("the weights are those of an unbroken run");
    }
    let steps = pool.curve("t", "loss").into_iter().map(|(step, _)| step);
    assert_eq!(Vec::from_iter(steps), Vec::from_iter(1..=STEPS));
    assert_eq!(pool.got("t"), ["shards/0.pt", "shards/1.pt"]);
    pool.ok("verify");
}
