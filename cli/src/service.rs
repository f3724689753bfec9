//! Sets up the async runtime, logging and signal handling for long-running commands, such as `muster coordinator`
//! and `muster worker`.

use std::io::IsTerminal;
use std::process::ExitCode;

use muster_proto::Refusal;
use tokio::signal::unix::{SignalKind, signal};
use tracing_subscriber::EnvFilter;

use crate::CommandResult;

/// The form of a line in the log.
#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
pub enum LogFormat {
    #[default]
    Text,
    Json,
}

/// The flags for a service's own log.
#[derive(Clone, Copy, clap::Args)]
pub struct LogArgs {
    /// How it logs to standard error. MUSTER_LOG=muster=debug logs more
    #[arg(
        long,
        env = "MUSTER_LOG_FORMAT",
        value_enum,
        default_value_t,
        value_name = "FORMAT"
    )]
    log_format: LogFormat,
}

impl LogArgs {
    fn start(self) {
        let filter = EnvFilter::try_from_env("MUSTER_LOG")
            .unwrap_or_else(|_| EnvFilter::new("warn,muster=info,async_nats=off"));
        let log = tracing_subscriber::fmt()
            .with_env_filter(filter)
            .with_target(false)
            .with_writer(std::io::stderr);
        let log = log.log_internal_errors(false);
        match self.log_format {
            LogFormat::Text => log.with_ansi(std::io::stderr().is_terminal()).init(),
            LogFormat::Json => log.json().flatten_event(true).init(),
        }
    }
}

/// Runs `service` on one thread. Whatever may block has threads of its own.
pub fn run(log: LogArgs, service: impl Future<Output = anyhow::Result<()>>) -> CommandResult {
    log.start();
    // So that a write past `ulimit -f` fails as on a full disk, and does not end the process.
    signal_hook::flag::register(signal_hook::consts::SIGXFSZ, Default::default())?;
    abort_on_panic();
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .max_blocking_threads(64)
        .build()?;
    let result = runtime.block_on(service);
    // Threads that still use the runtime end with the process.
    std::mem::forget(runtime);
    if let (Err(error), LogFormat::Json) = (&result, log.log_format) {
        tracing::error!("{error:#}");
        std::process::exit(
            error
                .downcast_ref::<Refusal>()
                .map_or(2, |refusal| refusal.code.exit_code().into()),
        );
    }
    result.map(|()| ExitCode::SUCCESS)
}

/// Returns a future that is ready at the next TERM or INT. From now on those no longer end the process.
pub fn on_signal() -> std::io::Result<impl Future<Output = ()>> {
    let mut term = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    Ok(async move {
        tokio::select! { _ = term.recv() => {}, _ = interrupt.recv() => {} }
    })
}

/// A broken invariant must stop the whole program. A coordinator without its decider, or a worker
/// without one of its slots, would look alive and hold leases for ever.
fn abort_on_panic() {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        if !muster_coordinator::is_in_store() {
            report(panic);
            std::process::abort();
        }
    }));
}
