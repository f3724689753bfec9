//! Tests `muster worker --isolate`: what a unit cannot read, and that all else works as it does without.

use std::fs;
use std::process::Command;

use crate::nvml::add_driver;
use crate::support::*;

const PROBE: &str = include_str!("probe.sh");
const NOBODY: &str = "65534";

/// Returns the flag that shows the sandbox to isolated units, for which `/tmp` is otherwise their own. The homes in it
/// must stay hidden all the same.
fn show_sandbox(pool: &Sandbox) -> String {
    format!("all={}", pool.path("").display())
}

/// Returns a sandbox outside `/tmp`, so that isolated units can leave marks in it.
fn open_sandbox() -> Sandbox {
    Sandbox::within("/var/tmp".as_ref())
}

/// Returns a local pool that isolates its units, and has the data set `all`.
fn isolating() -> Sandbox {
    let pool = open_sandbox();
    pool.write("../data/numbers", "42\n");
    let data_set = format!("all={}", pool.path("data").display());
    pool.with("MUSTER_ISOLATE", "1")
        .with("MUSTER_DATA_SETS", data_set)
}

/// A coordinator with its own nats-server, which runs as one user together with its workers.
struct Lab {
    processes: Vec<Process>,
    /// Whether the tests run as root, and the pool as an ordinary user.
    drops_root: bool,
    api: Port,
    _nats: Port,
    pool: Sandbox,
}

impl Lab {
    fn new(drops_root: bool) -> Lab {
        let pool = open_sandbox();
        pool.write("../private", "private");
        if drops_root {
            // The folder in which it was built may be closed to that user.
            let built = env!("CARGO_BIN_EXE_muster");
            fs::copy(built, pool.path("muster")).unwrap();
            Ran::of(
                Command::new("chown")
                    .args(["-R", NOBODY])
                    .arg(pool.path("")),
            )
            .exits(0);
        }
        let nats = Port::free();
        let api = Port::free();
        let line = format!(
            "coordinator --listen 127.0.0.1:{} --nats-listen 127.0.0.1:{}",
            api.0, nats.0
        );
        let mut lab = Lab {
            processes: Vec::new(),
            drops_root,
            api,
            _nats: nats,
            pool,
        };
        let coordinator = Process::start(
            &mut lab.service("home", &line),
            &lab.pool.path("coordinator.log"),
        );
        lab.processes.push(coordinator);
        wait_until("the coordinator serves", || {
            lab.pool.path("home/pool/endpoint.json").exists()
        });
        lab
    }

    fn service(&self, home: &str, line: &str) -> Command {
        let mut command = self.pool.elsewhere(home, line);
        if self.drops_root {
            command = self.pool.program("setpriv");
            command.args(["--reuid", NOBODY, "--regid", NOBODY, "--clear-groups"]);
            command
                .arg(self.pool.path("muster"))
                .args(line.split_whitespace());
        }
        let home = self.pool.path(home);
        command.env("MUSTER_HOME", &home).env("OWN", &home);
        command
            .env("ALL", self.pool.path(""))
            .env("HOME", self.pool.path("user"));
        command
    }

    /// Starts a worker that takes the units of the type `name`.
    fn start_worker(&mut self, name: &str, line: &str) {
        let line = format!("{line} --name {name} --types {name}");
        let worker = self.pool.join(name, &mut self.service(name, &line));
        self.pool
            .write(&format!("../marks/{name}.pid"), worker.pid().to_string());
        self.processes.push(worker);
    }

    fn invite(&self, flags: &str) -> String {
        self.pool
            .ok(&format!("invite {flags}"))
            .out
            .replacen("muster ", "", 1)
    }

    fn run_as(&self, token: &str, line: &str) -> Ran {
        let mut command = self.pool.elsewhere("laptop", line);
        command.env("MUSTER_SERVER", format!("127.0.0.1:{}", self.api.0));
        Ran::of(command.env("MUSTER_TOKEN", token))
    }

    /// Returns the names of the tries that succeed in a unit of `token` on this worker.
    fn probe(&self, token: &str, worker: &str) -> Vec<String> {
        let plan = format!("units: [{{id: a, type: {worker}, run: [sh, probe.sh]}}]");
        self.pool.write("plan.yaml", plan);
        self.run_as(token, "run plan.yaml").exits(0);
        self.run_as(token, "logs last a")
            .exits(0)
            .out
            .lines()
            .map(str::to_owned)
            .collect()
    }
}

fn check_what_a_unit_can_read(drops_root: bool) {
    let mut lab = Lab::new(drops_root);
    let ada = lab.pool.new_token("ada", "member");
    let bob = lab.pool.new_token("bob", "member");
    lab.start_worker("other", &lab.invite(""));
    let private = lab.pool.path("private");
    lab.start_worker(
        "isolated",
        &format!("{} --hide {}", lab.invite("--isolate"), private.display()),
    );
    assert_eq!(
        column(&lab.pool.json("workers"), "/isolated"),
        ["true", "null"]
    );
    lab.pool
        .ok("doctor")
        .says("--isolate` works here")
        .says("is up; its units are isolated");

    lab.pool.write("held-out.txt", "held-out");
    let neighbour = format!(
        "{{setup: {{run: 'echo 1 > $MUSTER_ENV/built'}}, units: [{{id: a, type: isolated, env: {{NEIGHBOURS: '1'}}, run: \
         'exec 9< held-out.txt; echo 1 > $TMPDIR/note; echo $$ $PWD $TMPDIR $MUSTER_ENV > $MARKS/neighbour; {GATE}'}}]}}"
    );
    lab.pool.write("plan.yaml", neighbour);
    lab.run_as(&ada, "submit plan.yaml").exits(0);
    lab.pool.await_marks("neighbour", 1);
    fs::remove_file(lab.pool.project.join("held-out.txt")).unwrap();
    lab.pool.write("probe.sh", PROBE);

    // Each try is shown to be a real one by its success on a worker that does not isolate.
    let tries = PROBE
        .lines()
        .filter_map(|line| line.strip_prefix("try ")?.split(' ').next());
    assert_eq!(lab.probe(&bob, "other"), tries.collect::<Vec<_>>());
    assert_eq!(lab.probe(&bob, "isolated"), [""; 0]);
    lab.pool.open_gate();
    lab.pool.ok("wait j1");

    // A worker that is started with its remembered invite is still isolated, and hides a home that is no longer in use.
    lab.processes.truncate(1);
    lab.start_worker("isolated", "worker");
    assert_eq!(lab.probe(&bob, "isolated"), [""; 0]);

    let has_warned = |lab: &Lab| {
        lab.pool
            .read("../isolated.log")
            .contains("ISOLATION HAS ENDED")
    };
    assert!(!has_warned(&lab));
    lab.pool.ok("workers").says(" yes");
    lab.processes.truncate(1);
    lab.start_worker("isolated", &lab.invite(""));
    assert!(has_warned(&lab));
}

#[test]
fn an_isolated_unit_reads_no_credentials_and_nothing_of_another_unit() {
    check_what_a_unit_can_read(false);
    if rustix::process::geteuid().is_root() {
        check_what_a_unit_can_read(true);
    }
}

#[test]
fn a_person_cannot_change_anothers_environment_and_the_worker_follows_no_link_of_a_unit() {
    let cluster = Cluster::new();
    let _worker = cluster.worker("w1", "--isolate --slots 1");
    let ada = cluster.new_token("ada", "member");
    let bob = cluster.new_token("bob", "member");
    let victim = cluster.path("muster-victim/file");
    cluster.write("../muster-victim/file", "whole");
    cluster.write("sub/file", "");
    cluster.write("name", "bob");
    let plan = r#"
setup:
  run: |
    cp name $MUSTER_ENV/by; mkdir -p $MUSTER_ENV/lib/python3/site-packages
    ln -s VICTIM/file $MUSTER_ENV/lib/python3/site-packages/zz_muster.pth; ln -s VICTIM/file ../ready
    rm -r sub; ln -s VICTIM sub
units:
  - id: a
    run: |
      cat $MUSTER_ENV/by; echo; ls /tmp/left /dev/shm/muster-left ../left $PIP_CACHE_DIR 2> /dev/null
      touch $MUSTER_ENV/by 2> /dev/null && echo changed the environment
      touch /tmp/left /dev/shm/muster-left ../left; mkdir $PIP_CACHE_DIR; touch $PIP_CACHE_DIR/left
      rm -rf ../tmp ../scratch 2> /dev/null; ln -sT VICTIM ../tmp 2> /dev/null
      rm -r $MUSTER_OUT; ln -s VICTIM $MUSTER_OUT
"#;
    cluster.write(
        "plan.yaml",
        plan.replace("VICTIM", victim.parent().unwrap().to_str().unwrap()),
    );
    cluster.run_as(&bob, "run plan.yaml").exits(0);
    cluster.write("name", "ada");
    cluster.run_as(&ada, "run plan.yaml").exits(0);
    assert_eq!(
        [cluster.ok("logs j1 a").out, cluster.ok("logs j2 a").out],
        ["bob\n", "ada\n"]
    );
    assert_eq!(cluster.read(victim), "whole");
    assert_eq!(cluster.json("receipt j1 a")["files"], serde_json::json!([]));
}

#[test]
fn gpus_data_checkpoints_metrics_and_a_restart_work_under_isolation_and_no_process_is_left() {
    let pool = add_driver(isolating(), crate::gpus::ONE_CARD, &[]);
    pool.write(
        "train.sh",
        format!(
            r#"set -e
            test -n "$MUSTER_RESUMED" || {{ cp $MUSTER_DATA/all/numbers $MUSTER_CHECKPOINT/state; exit 1; }}
            test ! -e $MUSTER_WORKER_HOME/identity.json
            touch $MUSTER_DATA/all/numbers 2>&1 | grep -q Read-only
            env -i setsid sleep 600 & echo $! > $MARKS/stray
            mib=3000; . ./use.sh; {GATE}
            python3 -c 'import os; from muster_unit.log import log; log(x=1); os.rename("use.sh", os.environ["MUSTER_OUT"] + "/moved")'
            echo METRIC state=$(cat $MUSTER_CHECKPOINT/state)"#
        ),
    );
    pool.submit("units: [{id: a, gpus: 1, data: all, retries: 1, run: [sh, train.sh]}]");
    let stray = pool.await_marks("stray", 1).remove(0);
    let measurements = pool.home.join("worker/slots/0/scratch/gpu-use.json");
    wait_until("its memory is measured", || {
        fs::read_to_string(&measurements).is_ok_and(|text| text.contains(":3000"))
    });
    pool.ok("worker --restart");
    pool.open_gate();
    pool.wait(0);
    assert!(!is_alive(&stray));
    let receipt = pool.json("receipt last a");
    assert_eq!(receipt["attempt"], 2);
    assert_eq!(receipt["gpus"][0]["peak_vram_mib"], 3000);
    assert_eq!(
        receipt["metrics"],
        serde_json::json!({"state": 42.0, "x": 1.0})
    );
    assert_eq!(pool.got("a"), ["moved"]);
}

#[test]
fn a_shell_and_exec_are_as_isolated_as_their_unit_and_no_unit_opens_anothers_terminal() {
    let cluster = Cluster::new();
    let _worker = cluster.worker(
        "w1",
        &format!("--isolate --data {}", show_sandbox(&cluster)),
    );
    let is_hidden = "test ! -e $MUSTER_WORKER_HOME/identity.json -a ! -e $MARKS/../home/pool/token";
    let mut shell = Terminal::start(cluster.command("shell -- sh"));
    shell.await_connection();
    shell.press(&format!(
        "echo $$ > /dev/shm/pid; {is_hidden} && python3 -c 'import os; os.openpty()' && echo is-$(tty)\r"
    ));
    // A container may have no such file to mount the terminal on.
    let has_console = fs::exists("/dev/console").unwrap();
    shell.expect(if has_console {
        "is-/dev/console"
    } else {
        "is-not a tty"
    });

    // Only a process in the unit's own namespaces has its `/dev/shm`, and may read its processes.
    let script = format!(
        "{is_hidden} && grep -q MUSTER_JOB /proc/$(cat /dev/shm/pid)/environ && grep CapEff /proc/self/status"
    );
    Ran::of(cluster.command("exec j1 shell --").arg(script))
        .exits(0)
        .says("0000000000000000");

    cluster.finish("units: [{id: a, run: 'ls /dev/pts /dev/shm'}]");
    assert_eq!(
        cluster.ok("logs last a").out,
        "/dev/pts:\nptmx\n\n/dev/shm:\n"
    );
    shell.press("exit\r");
    assert_eq!(shell.process.await_end(), Some(0));
}

#[test]
fn a_role_runs_under_isolation_and_reports_what_it_spent() {
    let pool = isolating();
    pool.write(
        "roles.yaml",
        "roles: {agent: {run: 'echo METRIC tokens=10; ls $MUSTER_WORKER_HOME > $MARKS/seen'}}",
    );
    pool.write("tasks.json", r#"[{"objective": "give no answer"}]"#);
    pool.ok("submit tasks.json --roles roles.yaml");
    pool.wait(1);
    assert_eq!(pool.units("/metrics/tokens"), ["20.0"]);
    assert_eq!(pool.marks("seen"), ["envs", "python", "slots"]);
}

#[test]
fn a_worker_refuses_to_start_where_it_cannot_isolate() {
    let pool = Sandbox::new();
    let worker = |flags: &str| pool.command(&format!("worker --nats nats://{flags}"));
    // The limit holds only in this namespace, which the test makes.
    let forbid = "echo 0 > /proc/sys/user/max_user_namespaces && exec \"$0\" \"$@\"";
    let forbidden = |command: &Command| {
        Ran::of(&mut inside(
            &["unshare", "-Ur", "sh", "-c", forbid],
            command,
        ))
    };
    let port = Port::free();
    let address = format!("127.0.0.1:{}", port.0);
    forbidden(&worker(&format!("{address} --isolate")))
        .exits(5)
        .says("cannot make a user namespace");
    forbidden(&pool.command("doctor"))
        .exits(0)
        .says("units cannot be isolated on this machine");
    for (flags, words) in [
        (format!("user:password@{address} --isolate"), "command line"),
        (
            format!("{address} --isolate --hide nothing"),
            "cannot hide nothing",
        ),
        (format!("{address} --hide ."), "without --isolate"),
    ] {
        Ran::of(&mut worker(&flags)).exits(2).says(words);
    }
}
