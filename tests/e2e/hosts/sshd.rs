//! A real sshd on loopback, and an `ssh` that knows it as `box`.
//!
//! The server runs in a user namespace, as a user whose home is in the sandbox. Its logins find stand-ins for `crontab`,
//! `systemctl` and `loginctl` first, so no test reaches the machine's own.

use std::fs;
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::process::Signal;

use crate::support::{Port, Process, ROOT, Ran, Sandbox, is_alive, signal, wait_until};

/// As the real one, it fails to list a crontab that does not exist.
const CRONTAB: &str = r#"case $1 in
-l) cat "$HOME/crontab" 2>/dev/null || { echo "no crontab for ada" >&2; exit 1; } ;;
-) cat > "$HOME/crontab" ;;
esac"#;
const AS_ADA: &str = r#"mount --bind "$1/passwd" /etc/passwd &&
exec unshare -U --map-user=4242 --map-group=4242 "$0" -D -e -f "$1/sshd_config""#;

pub struct Sshd {
    /// The user's home on the host.
    pub home: PathBuf,
    folder: PathBuf,
    _server: Process,
    _port: Port,
}

pub fn write_script(path: &Path, script: &str) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, format!("#!/bin/sh\n{script}\n")).unwrap();
    fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
}

/// A sandbox whose `ssh` is this script, in which `$D` is a folder for it.
pub fn with_ssh(script: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    let folder = sandbox.path("ssh");
    write_script(
        &folder.join("bin/ssh"),
        &format!("D={}\n{script}", folder.display()),
    );
    let path = format!(
        "{}/bin:{}",
        folder.display(),
        std::env::var("PATH").unwrap()
    );
    sandbox.with("PATH", path)
}

impl Sshd {
    /// The sandbox's `ssh` fails while the file `ssh/cut` exists, and notes each of its processes and command lines.
    pub fn start() -> (Sandbox, Sshd) {
        let sandbox = with_ssh(
            r#"if [ -e $D/cut ]; then echo "Network is unreachable" >&2; exit 255; fi
echo "$$ $*" >> $D/calls; exec /usr/bin/ssh -F $D/config "$@""#,
        );
        let folder = sandbox.path("ssh");
        let home = sandbox.path("ada");
        let port = Port::free();
        fs::create_dir(&home).unwrap();
        for key in ["host", "id"] {
            let mut keygen = Command::new("ssh-keygen");
            Ran::of(
                keygen
                    .args(["-q", "-t", "ed25519", "-N", "", "-f"])
                    .arg(folder.join(key)),
            )
            .exits(0);
        }
        write_script(&folder.join("host-bin/crontab"), CRONTAB);
        for program in ["systemctl", "loginctl"] {
            let script = format!(r#"echo "{program} $*" >> "$HOME/systemd-calls""#);
            write_script(&folder.join("host-bin").join(program), &script);
        }
        let (dir, number) = (folder.display(), port.0);
        let write = |name: &str, text: String| fs::write(folder.join(name), text).unwrap();
        write(
            "passwd",
            format!("ada:x:4242:4242::{}:/bin/sh\n", home.display()),
        );
        write(
            "sshd_config",
            format!(
                "ListenAddress 127.0.0.1:{number}\nHostKey {dir}/host\nAuthorizedKeysFile {dir}/id.pub\nPidFile none\n\
                 StrictModes no\nUsePAM no\nPasswordAuthentication no\nKbdInteractiveAuthentication no\n\
                 SetEnv PATH={dir}/host-bin:/usr/bin:/bin MARKS={} ON_HOST=yes MUSTER_GRACE=300ms\n",
                sandbox.path("marks").display()
            ),
        );
        write(
            "config",
            format!(
                "HostName 127.0.0.1\nPort {number}\nUser ada\nIdentityFile {dir}/id\nIdentityAgent none\n\
                 UserKnownHostsFile {dir}/known\nStrictHostKeyChecking accept-new\nLogLevel ERROR\n"
            ),
        );
        let unpacked = format!("{ROOT}/target/sshd");
        let program = format!("{unpacked}/usr/sbin/sshd");
        assert!(
            Path::new(&program).exists(),
            "{program} is missing: `tests/run -- --ignored` unpacks it"
        );
        let mut command = Command::new("unshare");
        command
            .args(["-Urm", "sh", "-c", AS_ADA, &program])
            .arg(&folder);
        command.env(
            "LD_LIBRARY_PATH",
            format!("{unpacked}/usr/lib/{}-linux-gnu", std::env::consts::ARCH),
        );
        let mut server = Process::start(&mut command, &sandbox.path("sshd.log"));
        wait_until("sshd listens", || {
            assert!(!server.has_ended(), "sshd has ended");
            TcpStream::connect(("127.0.0.1", number)).is_ok()
        });
        (
            sandbox,
            Sshd {
                home,
                folder,
                _server: server,
                _port: port,
            },
        )
    }

    /// Each call of `ssh` so far: its process, and then its arguments.
    pub fn calls(&self) -> String {
        fs::read_to_string(self.folder.join("calls")).unwrap_or_default()
    }

    /// The process of the newest tunnel that is open.
    pub fn tunnel(&self) -> u32 {
        let calls = self.calls();
        let tunnels = calls.lines().filter(|call| call.contains("RemoteForward"));
        let mut processes = tunnels.map(|call| call.split(' ').next().unwrap());
        processes
            .rfind(|pid| is_alive(pid))
            .unwrap()
            .parse()
            .unwrap()
    }

    /// Ends the tunnel, and lets no new connection through until [`Sshd::mend`].
    pub fn cut(&self) {
        fs::write(self.folder.join("cut"), "").unwrap();
        signal(self.tunnel(), Signal::KILL);
    }

    pub fn mend(&self) {
        fs::remove_file(self.folder.join("cut")).unwrap();
    }

    /// The homes of the workers on the host.
    pub fn worker_homes(&self) -> Vec<PathBuf> {
        let entries = fs::read_dir(self.home.join(".muster-hosts"))
            .into_iter()
            .flatten();
        entries.map(|entry| entry.unwrap().path()).collect()
    }

    /// Kills muster's processes on the host, as a power cut would.
    pub fn power_off(&self) {
        for home in self.worker_homes() {
            for lock in ["supervisor.lock", "worker/lock"] {
                if let Some(pid) =
                    muster_proto::disk::lock_holder(&home.join(lock)).filter(|pid| *pid != 0)
                {
                    signal(pid, Signal::KILL);
                    wait_until("it has ended", || !is_alive(&pid.to_string()));
                }
            }
        }
    }
}

impl Drop for Sshd {
    fn drop(&mut self) {
        for home in self.worker_homes() {
            fs::write(home.join("held"), "").ok();
            if std::thread::panicking() {
                eprintln!(
                    "--- the host's log\n{}",
                    fs::read_to_string(home.join("worker.log")).unwrap_or_default()
                );
            }
        }
        self.power_off();
    }
}
