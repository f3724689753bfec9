use std::net::TcpStream;
use std::ops::Deref;
use std::process::Command;

use super::{Port, Process, Sandbox, column, wait_until};

/// A nats-server and a coordinator on the sandbox's home. Commands find the coordinator there.
pub struct Cluster {
    pub coordinator: Process,
    pub nats: Process,
    pub nats_port: Port,
    pub api_port: Port,
    lease: &'static str,
    pub sandbox: Sandbox,
}

impl Deref for Cluster {
    type Target = Sandbox;

    fn deref(&self) -> &Sandbox {
        &self.sandbox
    }
}

fn start_nats(sandbox: &Sandbox, port: u16) -> Process {
    let mut command = Command::new("nats-server");
    // Debian puts it where users' PATH does not lead.
    command.env("PATH", format!("{}:/usr/sbin", std::env::var("PATH").unwrap()));
    command.args(["-js", "-a", "127.0.0.1", "-p", &port.to_string(), "-sd"]).arg(sandbox.path("nats"));
    let process = Process::start(&mut command, &sandbox.path("nats.txt"));
    wait_until("nats-server listens", || TcpStream::connect(("127.0.0.1", port)).is_ok());
    process
}

fn start_coordinator(sandbox: &Sandbox, nats: u16, api: u16, lease: &str) -> Process {
    let line = format!("coordinator --nats nats://127.0.0.1:{nats} --listen 127.0.0.1:{api} --lease {lease}");
    let mut process = Process::start(&mut sandbox.command(&line), &sandbox.path("coordinator.log"));
    let announced = format!("\"pid\":{}}}", process.pid());
    wait_until("the coordinator serves", || {
        assert!(!process.has_ended(), "the coordinator has ended");
        std::fs::read_to_string(sandbox.home.join("pool/endpoint.json"))
            .is_ok_and(|it| it.contains(&announced))
    });
    process
}

impl Cluster {
    pub fn new() -> Cluster {
        Cluster::on(Sandbox::new(), "30s")
    }

    /// For tests in which leases must run out. Shorter ones would also run out on a busy machine.
    pub fn hasty() -> Cluster {
        Cluster::on(Sandbox::new(), "2s")
    }

    pub fn on(sandbox: Sandbox, lease: &'static str) -> Cluster {
        let (nats_port, api_port) = (Port::free(), Port::free());
        let nats = start_nats(&sandbox, nats_port.0);
        let coordinator = start_coordinator(&sandbox, nats_port.0, api_port.0, lease);
        Cluster { coordinator, nats, nats_port, api_port, lease, sandbox }
    }

    /// With `kill -9`, if it still runs.
    pub fn restart_coordinator(&mut self) {
        self.coordinator.kill();
        self.coordinator = start_coordinator(&self.sandbox, self.nats_port.0, self.api_port.0, self.lease);
    }

    pub fn restart_nats_with_an_empty_store(&mut self) {
        self.nats.kill();
        std::fs::remove_dir_all(self.path("nats")).unwrap();
        self.nats = start_nats(&self.sandbox, self.nats_port.0);
    }

    /// The command of a worker with a home of its own, which reaches NATS at `port`.
    pub fn worker_command(&self, name: &str, port: u16, flags: &str) -> Command {
        let mut command =
            self.command(&format!("worker --nats nats://127.0.0.1:{port} --name {name} {flags}"));
        command.env("MUSTER_HOME", self.path(name));
        command
    }

    /// Starts a worker, and waits until it has joined.
    pub fn join(&self, name: &str, command: &mut Command) -> Process {
        let joins = || self.events("worker_joined").iter().filter(|event| event["worker"] == name).count();
        let before = joins();
        let process = Process::start(command, &self.path(&format!("{name}.log")));
        wait_until("the worker joins", || joins() > before);
        process
    }

    pub fn worker(&self, name: &str, flags: &str) -> Process {
        self.join(name, &mut self.worker_command(name, self.nats_port.0, flags))
    }

    pub fn worker_states(&self) -> Vec<String> {
        column(&self.json("workers"), "/state")
    }
}
