//! A pool of several processes on loopback: nats-server, a coordinator and workers.

use std::net::TcpStream;
use std::ops::Deref;
use std::process::Command;

use super::{Port, Process, Ran, Sandbox, column, wait_until};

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

pub fn nats_server() -> Command {
    let mut command = Command::new("nats-server");
    // Debian puts it where users' PATH does not lead.
    command.env(
        "PATH",
        format!("{}:/usr/sbin", std::env::var("PATH").unwrap()),
    );
    command
}

fn start_nats(sandbox: &Sandbox, port: u16) -> Process {
    let mut command = nats_server();
    command
        .args(["-js", "-a", "127.0.0.1", "-p", &port.to_string(), "-sd"])
        .arg(sandbox.path("nats"));
    let process = Process::start(&mut command, &sandbox.path("nats.txt"));
    wait_until("nats-server listens", || {
        TcpStream::connect(("127.0.0.1", port)).is_ok()
    });
    process
}

fn start_coordinator(sandbox: &Sandbox, nats: u16, api: u16, lease: &str) -> Process {
    sandbox.serve(&format!(
        "--nats nats://127.0.0.1:{nats} --listen 127.0.0.1:{api} --lease {lease}"
    ))
}

impl Sandbox {
    /// Starts a coordinator on this home, and waits until it serves.
    pub fn serve(&self, flags: &str) -> Process {
        self.serve_with(&mut self.command(&format!("coordinator {flags}")))
    }

    /// The same, given the whole command.
    pub fn serve_with(&self, command: &mut Command) -> Process {
        let mut process = Process::start(command, &self.path("coordinator.log"));
        let announced = format!("\"pid\":{}}}", process.pid());
        wait_until("the coordinator serves", || {
            assert!(!process.has_ended(), "the coordinator has ended");
            std::fs::read_to_string(self.home.join("pool/endpoint.json"))
                .is_ok_and(|it| it.contains(&announced))
        });
        process
    }

    /// A command on the home `name`, as on another machine.
    pub fn elsewhere(&self, name: &str, line: &str) -> Command {
        let mut command = self.command(line);
        command.env("MUSTER_HOME", self.path(name));
        command
    }

    /// Starts a worker, and waits until it has joined.
    pub fn join(&self, name: &str, command: &mut Command) -> Process {
        let joins = || {
            self.events("worker_joined")
                .iter()
                .filter(|event| event["worker"] == name)
                .count()
        };
        let before = joins();
        let mut process = Process::start(command, &self.path(&format!("{name}.log")));
        wait_until("the worker joins", || {
            assert!(!process.has_ended(), "the worker has ended");
            joins() > before
        });
        process
    }

    pub fn worker_states(&self) -> Vec<String> {
        column(&self.json("workers"), "/state")
    }

    /// The admin's.
    pub fn token(&self) -> String {
        self.read(self.home.join("pool/token")).trim().to_owned()
    }

    pub fn new_token(&self, name: &str, role: &str) -> String {
        self.ok(&format!("token create {name} --role {role}"))
            .out
            .trim()
            .to_owned()
    }
}

/// The status and the body of one request to a port on loopback.
pub fn http(
    port: &Port,
    method: &str,
    path: &str,
    headers: &[(&str, &str)],
    body: &str,
) -> (u16, String) {
    let agent: ureq::Agent = ureq::Agent::config_builder()
        .http_status_as_error(false)
        .proxy(None)
        .build()
        .into();
    let request = ureq::http::Request::builder()
        .method(method)
        .uri(format!("http://127.0.0.1:{}{path}", port.0));
    let request = headers.iter().fold(request, |request, (name, value)| {
        request.header(*name, *value)
    });
    let mut response = agent.run(request.body(body).unwrap()).unwrap();
    let bytes = response
        .body_mut()
        .with_config()
        .limit(u64::MAX)
        .read_to_vec()
        .unwrap();
    (
        response.status().as_u16(),
        String::from_utf8_lossy(&bytes).into_owned(),
    )
}

impl Cluster {
    pub fn new() -> Cluster {
        Cluster::on(Sandbox::new(), "30s")
    }

    /// For tests in which leases must run out. Shorter ones would also run out on a busy machine.
    pub fn hasty() -> Cluster {
        Cluster::on(Sandbox::new(), "2s")
    }

    /// For tests that interfere with the parts of a large file on NATS.
    pub fn with_files_on_nats() -> Cluster {
        Cluster::on(Sandbox::new().with("MUSTER_TRANSFER_LISTEN", "off"), "30s")
    }

    pub fn on(sandbox: Sandbox, lease: &'static str) -> Cluster {
        let nats_port = Port::free();
        let api_port = Port::free();
        let nats = start_nats(&sandbox, nats_port.0);
        let coordinator = start_coordinator(&sandbox, nats_port.0, api_port.0, lease);
        Cluster {
            coordinator,
            nats,
            nats_port,
            api_port,
            lease,
            sandbox,
        }
    }

    /// With `kill -9`, if it still runs.
    pub fn restart_coordinator(&mut self) {
        self.restart_coordinator_through(self.nats_port.0);
    }

    /// It reaches NATS at `port`.
    pub fn restart_coordinator_through(&mut self, port: u16) {
        self.coordinator.kill();
        self.coordinator = start_coordinator(&self.sandbox, port, self.api_port.0, self.lease);
    }

    pub fn restart_nats_with_an_empty_store(&mut self) {
        self.nats.kill();
        std::fs::remove_dir_all(self.path("nats")).unwrap();
        self.nats = start_nats(&self.sandbox, self.nats_port.0);
    }

    /// The command of a worker with a home of its own, which reaches NATS at `port`.
    pub fn worker_command(&self, name: &str, port: u16, flags: &str) -> Command {
        self.elsewhere(
            name,
            &format!("worker --nats nats://127.0.0.1:{port} --name {name} {flags}"),
        )
    }

    pub fn worker(&self, name: &str, flags: &str) -> Process {
        self.join(
            name,
            &mut self.worker_command(name, self.nats_port.0, flags),
        )
    }

    /// A command of the holder of `token`, on another machine.
    pub fn run_as(&self, token: &str, line: &str) -> Ran {
        let server = format!("127.0.0.1:{}", self.api_port.0);
        Ran::of(
            self.elsewhere("laptop", line)
                .env("MUSTER_SERVER", server)
                .env("MUSTER_TOKEN", token),
        )
    }

    pub fn call_as(&self, token: &str, method: &str, path: &str, body: &str) -> (u16, String) {
        http(
            &self.api_port,
            method,
            path,
            &[("authorization", &format!("Bearer {token}"))],
            body,
        )
    }
}

impl Sandbox {
    /// The points of one metric of a unit of the newest job, as the dashboard gets them.
    pub fn curve(&self, unit: &str, metric: &str) -> Vec<(u64, f64)> {
        let endpoint: serde_json::Value =
            serde_json::from_str(&self.read(self.home.join("pool/endpoint.json"))).unwrap();
        let url = format!(
            "{}/api/v1/jobs/last/units/{unit}/series",
            endpoint["url"].as_str().unwrap()
        );
        let agent: ureq::Agent = ureq::Agent::config_builder()
            .http_status_as_error(false)
            .proxy(None)
            .build()
            .into();
        let mut answer = agent
            .get(url)
            .header("authorization", format!("Bearer {}", self.token()))
            .call()
            .unwrap();
        let series: serde_json::Value =
            serde_json::from_str(&answer.body_mut().read_to_string().unwrap()).unwrap();
        serde_json::from_value(series[metric].clone()).unwrap_or_default()
    }

    /// The metrics of a unit of the newest job.
    pub fn metrics(&self, unit: &str) -> serde_json::Value {
        self.json(&format!("receipt last {unit}"))["metrics"].clone()
    }

    /// The paths that `get` brings for a unit of the newest job, into the folder `got` beside the project.
    pub fn got(&self, unit: &str) -> Vec<String> {
        std::fs::remove_dir_all(self.path("got")).ok();
        let files = column(
            &self.json(&format!("get last {unit} -o ../got"))["files"],
            "",
        );
        let mut names: Vec<String> = files
            .iter()
            .map(|path| path.replace(&format!("../got/{unit}/"), ""))
            .collect();
        names.sort();
        names
    }
}
