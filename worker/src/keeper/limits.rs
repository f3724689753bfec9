//! Records the umask and the resource limits (`ulimit`) of the shell that submits a job, and applies them to the
//! job's units on the local pool.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::OnceLock;

use muster_proto::files::to_json;
use rustix::fs::Mode;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit, umask};
use serde::{Deserialize, Serialize};

/// The resources whose limits are passed on, each with its option of `ulimit`.
const RESOURCES: [(Resource, char); 9] = [
    (Resource::Core, 'c'),
    (Resource::Data, 'd'),
    (Resource::Fsize, 'f'),
    (Resource::Memlock, 'l'),
    (Resource::Nofile, 'n'),
    (Resource::Stack, 's'),
    (Resource::Cpu, 't'),
    (Resource::Nproc, 'u'),
    (Resource::As, 'v'),
];

/// The umask and the resource limits that a process passes on to its children.
#[derive(PartialEq, Serialize, Deserialize)]
pub struct ShellLimits {
    umask: u32,
    /// The soft and the hard limit, by the option of `ulimit`. Absent means unlimited.
    limits: Vec<(char, Option<u64>, Option<u64>)>,
}

impl ShellLimits {
    /// Returns the limits of this process, as they were at the first call.
    pub fn own() -> &'static ShellLimits {
        static OWN: OnceLock<ShellLimits> = OnceLock::new();
        OWN.get_or_init(|| {
            // The umask can only be read by setting it.
            let mask = umask(Mode::from_raw_mode(0o077));
            umask(mask);
            let limit = |(resource, option)| {
                (
                    option,
                    getrlimit(resource).current,
                    getrlimit(resource).maximum,
                )
            };
            ShellLimits {
                umask: mask.bits(),
                limits: RESOURCES.map(limit).into(),
            }
        })
    }

    /// Returns the limits as JSON, for the variable that carries them in a job's environment.
    pub fn encode(&self) -> String {
        String::from_utf8_lossy(&to_json(self)).into_owned()
    }

    /// Returns the limits in `encoded`, unless a command would inherit just those from this process.
    pub(super) fn if_different(encoded: &str) -> Option<ShellLimits> {
        let wanted = serde_json::from_str::<ShellLimits>(encoded).ok()?;
        (wanted != *ShellLimits::own()).then_some(wanted)
    }

    /// Has `command` start with the limits in `encoded`. Returns a warning if one of them cannot be reached.
    #[allow(unsafe_code)]
    pub(super) fn impose(encoded: &str, command: &mut Command) -> Option<String> {
        // Starting a process is slower with `pre_exec`, and most jobs come from a shell like the pool's own.
        let wanted = ShellLimits::if_different(encoded)?;
        let mut changes = Vec::new();
        let mut warning = None;
        for (option, current, maximum) in wanted.limits {
            let Some(&(resource, _)) = RESOURCES.iter().find(|(_, known)| *known == option) else {
                continue;
            };
            // Only a privileged process may raise a hard limit. The keeper tries that on itself, to find out.
            let own = getrlimit(resource);
            if lower(maximum, own.maximum) != maximum {
                setrlimit(resource, Rlimit { maximum, ..own }).ok();
            }
            let ceiling = getrlimit(resource).maximum;
            let reachable = Rlimit {
                current: lower(current, ceiling),
                maximum: lower(maximum, ceiling),
            };
            if reachable.current != current {
                warning = Some(format!(
                    "it ran with a lower `ulimit -{option}` than its shell has, because the pool was started with a \
                     lower hard limit; after `muster stop` the next command starts the pool with its own"
                ));
            }
            changes.push((resource, reachable));
        }
        let apply = move || -> io::Result<()> {
            umask(Mode::from_raw_mode(wanted.umask));
            Ok(changes
                .iter()
                .try_for_each(|&(resource, limit)| setrlimit(resource, limit))?)
        };
        // SAFETY: `apply` only makes system calls. It allocates nothing and takes no lock.
        unsafe { command.pre_exec(apply) };
        warning
    }
}

/// The lower of two limits, of which an absent one is unlimited.
fn lower(one: Option<u64>, other: Option<u64>) -> Option<u64> {
    one.into_iter().chain(other).min()
}
