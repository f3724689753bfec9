//! What the commands that keep running have in common: a runtime, a log, signals and NATS.

use std::io::IsTerminal;
use std::time::Duration;

use async_nats::{Client, ConnectErrorKind, ConnectOptions, Event, ServerAddr};
use muster_proto::subjects::Subjects;
use muster_proto::{Code, Refusal};
use percent_encoding::percent_decode_str;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tracing_subscriber::EnvFilter;

use crate::{Outcome, Verdict};

/// Runs `service` on one thread. Whatever may block has threads of its own.
pub fn run(service: impl Future<Output = anyhow::Result<()>>) -> Outcome {
    let filter = EnvFilter::try_from_env("MUSTER_LOG")
        .unwrap_or_else(|_| EnvFilter::new("warn,muster=info,async_nats=off"));
    let log =
        tracing_subscriber::fmt().with_env_filter(filter).with_target(false).with_writer(std::io::stderr);
    log.with_ansi(std::io::stderr().is_terminal()).log_internal_errors(false).init();
    // A broken invariant must stop the whole program. A coordinator without its decider, or a worker
    // without one of its slots, would look alive and hold leases for ever.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::abort();
    }));
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_all().max_blocking_threads(64).build()?;
    let result = runtime.block_on(service);
    // Threads that still use the runtime end with the process.
    std::mem::forget(runtime);
    result.map(|()| Verdict::Good)
}

/// From now on TERM and INT no longer end the process, but the returned future.
pub fn on_signal() -> std::io::Result<impl Future<Output = ()>> {
    let (mut term, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! { _ = term.recv() => {}, _ = interrupt.recv() => {} }
    })
}

#[derive(clap::Args)]
pub struct NatsArgs {
    /// The pool's name on NATS, where several share one server
    #[arg(long, env = "MUSTER_POOL", default_value = "default", value_name = "NAME")]
    pub pool: Subjects,
    /// Allow a NATS server off loopback that asks for no credentials
    #[arg(long)]
    insecure: bool,
}

fn addresses(urls: &str) -> Result<Vec<ServerAddr>, Refusal> {
    // The text is not repeated, since it may hold a password.
    let wrong = |error| {
        Refusal::bad_input(
            format!("--nats is not an address: {error}"),
            "write nats://USER:PASSWORD@HOST:4222",
        )
    };
    urls.split(',').map(|url| url.trim().parse().map_err(wrong)).collect()
}

fn is_loopback(address: &ServerAddr) -> bool {
    let host = address.host().trim_matches(['[', ']']);
    host == "localhost" || host.parse::<std::net::IpAddr>().is_ok_and(|ip| ip.is_loopback())
}

impl NatsArgs {
    /// Connects, trying for `patience` or for ever. The receiver changes with each reconnection.
    pub async fn connect(
        &self,
        urls: &str,
        inbox: String,
        patience: Option<Duration>,
    ) -> Result<(Client, watch::Receiver<u64>), Refusal> {
        let addresses = addresses(urls)?;
        let hosts =
            addresses.iter().map(|it| format!("{}:{}", it.host(), it.port())).collect::<Vec<_>>().join(", ");
        if !self.insecure && addresses.iter().any(|it| !is_loopback(it) && it.username().is_none()) {
            let message = format!(
                "{hosts} is not on loopback and has no credentials, so anyone there could run code on the workers"
            );
            return Err(Refusal::new(
                Code::NotAllowed,
                message,
                "write nats://USER:PASSWORD@HOST, or pass --insecure",
            ));
        }
        let (connections, started) = (watch::Sender::new(0), std::time::Instant::now());
        let mut next_warning = Duration::from_secs(1);
        loop {
            let error =
                match options(&addresses, inbox.clone(), connections.clone()).connect(&addresses[..]).await {
                    Ok(client) => return Ok((client, connections.subscribe())),
                    Err(error) => error,
                };
            if matches!(
                error.kind(),
                ConnectErrorKind::AuthorizationViolation | ConnectErrorKind::Authentication
            ) {
                let remedy = "put them in the address: nats://USER:PASSWORD@HOST";
                return Err(Refusal::new(
                    Code::NotAllowed,
                    format!("NATS at {hosts} wants other credentials"),
                    remedy,
                ));
            }
            if patience.is_some_and(|patience| started.elapsed() > patience) {
                return Err(Refusal::unavailable(
                    format!("cannot reach NATS at {hosts}: {error}"),
                    "start it with `nats-server -js`",
                ));
            }
            if started.elapsed() > next_warning {
                next_warning += Duration::from_secs(60);
                tracing::warn!("cannot reach NATS at {hosts} ({error}); trying again");
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }
}

fn options(addresses: &[ServerAddr], inbox: String, connections: watch::Sender<u64>) -> ConnectOptions {
    let decoded = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let options = match addresses.iter().find_map(|address| Some((address.username()?, address.password()))) {
        Some((user, Some(password))) => {
            ConnectOptions::new().user_and_password(decoded(user), decoded(password))
        }
        Some((token, None)) => ConnectOptions::new().token(decoded(token)),
        None => ConnectOptions::new(),
    };
    let on_event = move |event| {
        match event {
            Event::Connected => connections.send_modify(|count| *count += 1),
            Event::Disconnected => tracing::warn!("the connection to NATS broke; reconnecting"),
            // A denied permission looks like a timeout everywhere else.
            Event::ServerError(error) => tracing::warn!("NATS says: {error}"),
            Event::SlowConsumer(_) => {
                tracing::warn!("messages from NATS were dropped; their senders will repeat them")
            }
            _ => {}
        }
        std::future::ready(())
    };
    // The default pings take three minutes to notice a silent partition.
    let options =
        options.ping_interval(Duration::from_secs(5)).custom_inbox_prefix(inbox).max_reconnects(None);
    options
        .reconnect_delay_callback(|tries| Duration::from_millis((50 * tries as u64).min(500)))
        .event_callback(on_event)
}
