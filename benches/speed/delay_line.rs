//! A network link with a long round trip, between this process's network namespace and a second one.
//!
//! Each end is a TUN device, and threads carry the packets from one to the other after a delay. So both ends run the
//! kernel's own TCP, with its own windows. The link has no limit of its own on bandwidth, and loses nothing.
#![allow(unsafe_code)]

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::AsRawFd;
use std::process::Command;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use crate::support::{Process, Ran, Sandbox, inside, wait_until};

/// This end's address. It is of a range that is kept for benchmarks.
pub const NEAR: &str = "198.18.0.1";
const FAR: &str = "198.18.0.2";
/// Jumbo frames, so that carrying the packets takes little of the processors.
const MTU: usize = 9000;
/// It is set in the process that has namespaces of its own.
const IS_ALONE: &str = "SPEED_HAS_OWN_NETWORK";

/// Returns true in a process that has a network of its own. Any other runs the benchmark `row` in such a one.
pub fn has_own_network(row: &str) -> bool {
    if std::env::var_os(IS_ALONE).is_some() {
        return true;
    }
    let mut again = Command::new("unshare");
    again.args(["--map-root-user", "--net"]);
    again.arg(std::env::current_exe().unwrap()).arg(row);
    let printed = Ran::of(again.env(IS_ALONE, "1")).exits(0).out;
    print!("{}", printed.split_once(&format!("{row}: ")).unwrap().1);
    false
}

pub struct DelayLine {
    /// Holds the far namespace.
    far: Process,
}

fn tun(name: &str) -> File {
    let device = File::options().read(true).write(true).open("/dev/net/tun");
    let device = device.unwrap();
    // SAFETY: a request of zeros is valid, and it outlives the call.
    let result = unsafe {
        let mut request: libc::ifreq = std::mem::zeroed();
        for (place, byte) in request.ifr_name.iter_mut().zip(name.bytes()) {
            *place = byte as _;
        }
        request.ifr_ifru.ifru_flags = (libc::IFF_TUN | libc::IFF_NO_PI) as _;
        libc::ioctl(device.as_raw_fd(), libc::TUNSETIFF, &mut request)
    };
    assert_eq!(result, 0, "{}", std::io::Error::last_os_error());
    device
}

fn carry(from: &File, to: &File, delay: Duration) {
    let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
    let (into_line, line) = mpsc::channel();
    std::thread::spawn(move || {
        let mut packet = [0; MTU];
        while let Ok(length) = from.read(&mut packet) {
            let due = Instant::now() + delay;
            into_line.send((due, packet[..length].to_vec())).unwrap();
        }
    });
    std::thread::spawn(move || {
        for (due, packet) in line {
            std::thread::sleep(due.saturating_duration_since(Instant::now()));
            // An end that is not up yet takes nothing.
            to.write_all(&packet).ok();
        }
    });
}

fn shell(script: String) -> Command {
    let mut command = Command::new("sh");
    command.args(["-ec", &format!("PATH=$PATH:/sbin; {script}")]);
    command
}

fn bring_up(device: &str, own: &str, peer: &str) -> Command {
    shell(format!(
        "ip link set lo up; ip addr add {own} peer {peer} dev {device}; ip link set {device} mtu {MTU} txqueuelen 20000 up"
    ))
}

impl DelayLine {
    pub fn start(logs: &Sandbox, round_trip: Duration) -> DelayLine {
        let mut holder = Command::new("unshare");
        holder.args(["--net", "sleep", "3600"]);
        let line = DelayLine {
            far: Process::start(&mut holder, &logs.path("far.log")),
        };
        let namespace = |path: &str| std::fs::read_link(path).unwrap();
        wait_until("there is a second network", || {
            namespace(&line.far_namespace()) != namespace("/proc/self/ns/net")
        });
        let (near, far) = (tun("near"), tun("far"));
        carry(&near, &far, round_trip / 2);
        carry(&far, &near, round_trip / 2);
        Ran::of(&mut shell(format!(
            "ip link set far netns {}",
            line.far.pid()
        )))
        .exits(0);
        Ran::of(&mut bring_up("near", NEAR, FAR)).exits(0);
        Ran::of(&mut line.far_away(&bring_up("far", FAR, NEAR))).exits(0);
        line
    }

    fn far_namespace(&self) -> String {
        format!("/proc/{}/ns/net", self.far.pid())
    }

    /// The same command, at the far end.
    pub fn far_away(&self, command: &Command) -> Command {
        inside(
            &["nsenter", &format!("--net={}", self.far_namespace())],
            command,
        )
    }

    /// Runs `work` on a thread at the far end. A socket that it makes stays there.
    pub fn at_far_end<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        let namespace = File::open(self.far_namespace()).unwrap();
        let there = || {
            // SAFETY: the call takes no pointers.
            let result = unsafe { libc::setns(namespace.as_raw_fd(), libc::CLONE_NEWNET) };
            assert_eq!(result, 0, "{}", std::io::Error::last_os_error());
            work()
        };
        std::thread::scope(|scope| scope.spawn(there).join().unwrap())
    }
}
