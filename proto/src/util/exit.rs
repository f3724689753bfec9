//! Puts exit codes and signals into words. The numbers are Linux's, whichever system reads the
//! receipt.

/// A shell whose command was killed exits with this plus the number of the signal.
const SIGNALLED: i32 = 128;

fn meaning(signal: i32) -> Option<&'static str> {
    Some(match signal {
        1 => "(SIGHUP), a hang-up",
        2 => "(SIGINT), an interrupt",
        3 => "(SIGQUIT)",
        4 => "(SIGILL), an illegal instruction, as when a library was built for another CPU",
        6 => "(SIGABRT), an abort, as after a failed assertion in native code",
        7 => "(SIGBUS), a bus error, as when the shared memory in /dev/shm runs out",
        8 => "(SIGFPE), an arithmetic error in native code",
        9 => "(SIGKILL), as when the machine runs out of memory",
        11 => "(SIGSEGV), a segmentation fault",
        13 => "(SIGPIPE), for writing to a pipe whose reader had gone",
        15 => "(SIGTERM), a request to stop",
        24 => "(SIGXCPU), at its limit on CPU time",
        25 => "(SIGXFSZ), at its limit on the size of a file",
        _ => return None,
    })
}

/// Says which signal killed a process, with its usual cause if it has one.
pub fn describe_signal(signal: i32) -> String {
    match meaning(signal) {
        Some(meaning) => format!("killed by signal {signal} {meaning}"),
        None => format!("killed by signal {signal}"),
    }
}

/// Names an exit code, with what a shell means by it if it is one of the shell's own.
pub fn describe_code(code: i32) -> String {
    let signal = code.saturating_sub(SIGNALLED);
    let shell_means = match code {
        126 => "could not be executed".to_owned(),
        127 => "was not found".to_owned(),
        _ if meaning(signal).is_some() => format!("was {}", describe_signal(signal)),
        _ => return format!("exit code {code}"),
    };
    format!("exit code {code}, which a shell gives when a program {shell_means}")
}
