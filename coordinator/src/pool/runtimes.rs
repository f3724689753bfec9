//! Runtimes for the work that must not hold up heartbeats.
//!
//! Heartbeats are answered on the runtime that starts the coordinator. The HTTP API and workers' transfers each
//! have another, with its own threads for waiting on the disk. Whatever they wait for, a heartbeat finds a thread.

use std::io;

use tokio::runtime::{Builder, Handle};

/// Starts a runtime on a thread called `name`. It runs until the process ends.
pub fn start(name: &str, blocking_threads: usize) -> io::Result<Handle> {
    let runtime = Builder::new_current_thread()
        .enable_all()
        .thread_name(name)
        .max_blocking_threads(blocking_threads)
        .build()?;
    let handle = runtime.handle().clone();
    std::thread::Builder::new()
        .name(name.to_owned())
        .spawn(move || runtime.block_on(std::future::pending::<()>()))?;
    Ok(handle)
}
