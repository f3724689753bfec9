//! A real MinIO on loopback, and a pool that keeps its large files there.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::support::*;
use crate::tcp_relay::TcpRelay;

pub const KEY: &str = "testkey";
pub const SECRET: &str = "testsecret123";

/// A MinIO with the buckets `lab` and `other`, behind a relay.
pub struct Minio {
    pub process: Process,
    pub relay: TcpRelay,
    port: Port,
    folder: Sandbox,
}

fn start_server(folder: &Sandbox, port: &Port) -> Process {
    let mut command = Command::new(format!("{ROOT}/target/minio/bin/minio"));
    command.arg("server").arg(folder.path("data"));
    command.args(["--quiet", "--address", &format!("127.0.0.1:{}", port.0)]);
    command.arg("--certs-dir").arg(folder.path("certs"));
    command.env("HOME", folder.path("")).envs([
        ("MINIO_ROOT_USER", KEY),
        ("MINIO_ROOT_PASSWORD", SECRET),
        ("MINIO_UPDATE", "off"),
        ("MINIO_BROWSER", "off"),
        ("MINIO_CALLHOME_ENABLE", "off"),
    ]);
    let process = Process::start(&mut command, &folder.path("minio.log"));
    let has_tls = folder.path("certs/public.crt").exists();
    let scheme = if has_tls { "https" } else { "http" };
    let mut check = Command::new("curl");
    check.args(["--fail", "--noproxy", "*", "--insecure"]);
    check.arg(format!(
        "{scheme}://127.0.0.1:{}/minio/health/cluster",
        port.0
    ));
    wait_until("MinIO serves", || Ran::of(&mut check).code == 0);
    process
}

impl Minio {
    pub fn start() -> Minio {
        let folder = Sandbox::new();
        for bucket in ["data/lab", "data/other"] {
            fs::create_dir_all(folder.path(bucket)).unwrap();
        }
        let port = Port::free();
        Minio {
            process: start_server(&folder, &port),
            relay: TcpRelay::start(port.0),
            port,
            folder,
        }
    }

    pub fn start_again(&mut self) {
        self.process = start_server(&self.folder, &self.port);
    }

    /// Starts it again with TLS, and returns the certificate of its private authority.
    pub fn switch_to_tls(&mut self) -> String {
        self.process.kill();
        let folder = self.folder.path("certs");
        fs::create_dir_all(&folder).unwrap();
        crate::outside_nats::make_certificates(&folder);
        fs::rename(folder.join("cert.pem"), folder.join("public.crt")).unwrap();
        fs::rename(folder.join("key.pem"), folder.join("private.key")).unwrap();
        self.start_again();
        fs::read_to_string(folder.join("ca.pem")).unwrap()
    }

    /// Stops it, and starts at its port a web server that has no files.
    pub fn replace_with_bare_404s(&mut self) -> Process {
        self.process.kill();
        fs::create_dir(self.folder.path("empty")).unwrap();
        let mut command = Command::new("python3");
        command.args(["-m", "http.server", "--bind", "127.0.0.1"]);
        command.arg(self.port.0.to_string());
        command.current_dir(self.folder.path("empty"));
        let server = Process::start(&mut command, &self.folder.path("proxy.log"));
        wait_until("it serves", || {
            std::net::TcpStream::connect(("127.0.0.1", self.port.0)).is_ok()
        });
        server
    }

    /// The flags that name a place in it.
    pub fn flags(&self, place: &str) -> String {
        format!(
            "--blobs {place} --s3-endpoint http://127.0.0.1:{}",
            self.relay.port
        )
    }

    /// Where it keeps a bucket, or a prefix in one. Each object is a folder.
    pub fn path(&self, place: &str) -> PathBuf {
        self.folder.path("data").join(place)
    }

    /// The objects of all pools in `lab/pools`.
    pub fn objects(&self) -> Vec<PathBuf> {
        let inside = |folder: PathBuf| {
            let entries = fs::read_dir(folder).into_iter().flatten();
            entries.map(|entry| entry.unwrap().path())
        };
        inside(self.path("lab/pools")).flat_map(inside).collect()
    }

    /// Writes over one of [`Minio::objects`] as another tool would, with no hash recorded.
    pub fn overwrite(&self, object: &Path, bytes: &[u8]) {
        fs::write(self.folder.path("object"), bytes).unwrap();
        let name = object.strip_prefix(self.path("")).unwrap().display();
        let mut curl = Command::new("curl");
        curl.args(["--fail", "--noproxy", "*", "--user"]);
        curl.arg(format!("{KEY}:{SECRET}"));
        curl.args(["--aws-sigv4", "aws:amz:us-east-1:s3"]);
        curl.args(["--header", "x-amz-content-sha256: UNSIGNED-PAYLOAD"]);
        curl.arg("--upload-file").arg(self.folder.path("object"));
        Ran::of(curl.arg(format!("http://127.0.0.1:{}/{name}", self.port.0))).exits(0);
    }

    /// How many multipart uploads are unfinished.
    pub fn unfinished_uploads(&self) -> usize {
        let by_object = fs::read_dir(self.path(".minio.sys/multipart")).unwrap();
        let uploads =
            by_object.map(|it| fs::read_dir(it.unwrap().path()).map_or(0, Iterator::count));
        uploads.sum()
    }

    /// Starts a pool in `s3://lab/pools`.
    pub fn pool(&self) -> Cluster {
        let mut cluster = Cluster::new();
        restart_with(&mut cluster, &self.flags("s3://lab/pools"));
        cluster
    }
}

/// Gives a command the keys, and no other setting of S3.
pub fn with_keys(mut command: Command) -> Command {
    for (name, _) in std::env::vars().filter(|(name, _)| name.starts_with("AWS_")) {
        command.env_remove(name);
    }
    command.env("AWS_ACCESS_KEY_ID", KEY);
    command.env("AWS_SECRET_ACCESS_KEY", SECRET);
    command
}

/// The command of a cluster's coordinator. Only this process has the keys.
pub fn coordinator(cluster: &Cluster, flags: &str) -> Command {
    with_keys(cluster.command(&format!(
        "coordinator --nats nats://127.0.0.1:{} --listen 127.0.0.1:{} {flags}",
        cluster.nats_port.0, cluster.api_port.0
    )))
}

pub fn restart_with(cluster: &mut Cluster, flags: &str) {
    cluster.coordinator.kill();
    cluster.coordinator = cluster.serve_with(&mut coordinator(cluster, flags));
}

/// How many files over 1 MiB the coordinator has on its own disk.
pub fn on_disk(pool: &Sandbox) -> usize {
    let folders = fs::read_dir(pool.home.join("pool/blobs")).unwrap();
    let files = folders.flat_map(|folder| fs::read_dir(folder.unwrap().path()).unwrap());
    let sizes = files.filter_map(|file| Some(file.ok()?.metadata().ok()?.len()));
    sizes.filter(|size| *size > 1 << 20).count()
}

/// How many bytes a process has written to files.
pub fn bytes_written(process: &Process) -> u64 {
    let counts = fs::read_to_string(format!("/proc/{}/io", process.pid())).unwrap();
    let line = counts.lines().find_map(|line| line.strip_prefix("wchar: "));
    line.unwrap().parse().unwrap()
}
