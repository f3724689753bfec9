//! Child processes and ports that a test owns.

use std::fs::{self, File};
use std::net::{TcpListener, UdpSocket};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal};

/// A child that is killed when the test is done with it.
pub struct Process(pub(super) Child);

impl Process {
    pub fn start(command: &mut Command, log: &Path) -> Process {
        let log = File::options().create(true).append(true).open(log).unwrap();
        let child = command.stdout(log.try_clone().unwrap()).stderr(log).spawn();
        Process(child.unwrap_or_else(|error| {
            panic!("cannot start {command:?}: {error}; tests/run installs what the tests need")
        }))
    }

    pub fn pid(&self) -> u32 {
        self.0.id()
    }

    pub fn signal(&self, sent: Signal) {
        signal(self.pid(), sent);
    }

    pub fn has_ended(&mut self) -> bool {
        self.0.try_wait().unwrap().is_some()
    }

    /// Its exit code, once it has ended.
    pub fn await_end(&mut self) -> Option<i32> {
        super::wait_for("a process ends", || self.0.try_wait().unwrap()).code()
    }

    pub fn kill(&mut self) {
        self.0.kill().ok();
        self.0.wait().ok();
    }

    pub fn peak_mib(&self) -> u64 {
        peak_mib(self.pid()).unwrap()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

/// The most memory that a live process has ever had resident.
pub fn peak_mib(pid: u32) -> Option<u64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let line = status.lines().find(|line| line.starts_with("VmHWM:"))?;
    Some(line.split_whitespace().nth(1)?.parse::<u64>().ok()? >> 10)
}

pub fn signal(pid: u32, sent: Signal) {
    rustix::process::kill_process(Pid::from_raw(pid as i32).unwrap(), sent).unwrap();
}

/// A process that has ended, but that nothing has reaped, is not alive.
pub fn is_alive(pid: &str) -> bool {
    fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

/// A loopback port that stays this test's, also while its server is restarted. It is below the range
/// that the kernel hands out, and the UDP port of the same number is held against other tests.
pub struct Port(pub u16, UdpSocket);

impl Port {
    pub fn free() -> Port {
        let claim = |port| {
            let held = UdpSocket::bind(("127.0.0.1", port)).ok()?;
            TcpListener::bind(("127.0.0.1", port))
                .ok()
                .map(|_| Port(port, held))
        };
        // Each search starts further on, so that a port is not used again while its last server is closing.
        static SEARCHES: std::sync::atomic::AtomicUsize = std::sync::atomic::AtomicUsize::new(0);
        let start = std::process::id() as usize * 97
            + SEARCHES.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
        (10_000..20_000)
            .cycle()
            .skip(start % 10_000)
            .take(10_000)
            .find_map(claim)
            .unwrap()
    }
}

/// `command`, as the last arguments of another, such as `prlimit`.
pub fn inside(outer: &[&str], command: &Command) -> Command {
    let mut whole = Command::new(outer[0]);
    whole
        .args(&outer[1..])
        .arg(command.get_program())
        .args(command.get_args())
        .stdin(Stdio::null());
    whole.current_dir(command.get_current_dir().unwrap_or(Path::new(".")));
    for (name, value) in command.get_envs() {
        match value {
            Some(value) => whole.env(name, value),
            None => whole.env_remove(name),
        };
    }
    whole
}
