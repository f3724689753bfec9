use std::net::SocketAddr;
use std::path::Path;
use std::time::{Duration, Instant};

use muster_coordinator::home::Home;
use muster_coordinator::{Bus, Coordinator, broker};
use muster_proto::text;

use super::stop;
use crate::client::Client;
use crate::serve::{self, NatsArgs};
use crate::{Global, Outcome};

#[derive(clap::Args)]
#[command(after_help = "Its files are under MUSTER_HOME. A local pool's home keeps its history.")]
pub struct Args {
    /// A nats-server with JetStream, as nats://USER:PASSWORD@HOST:4222 [default: it runs its own]
    #[arg(long, env = "MUSTER_NATS", hide_env_values = true, value_name = "URL")]
    nats: Option<String>,
    /// Where its own nats-server listens. Use 0.0.0.0:4222 for workers on other machines
    #[arg(long, default_value = "127.0.0.1:4222", value_name = "ADDR", conflicts_with = "nats")]
    nats_listen: SocketAddr,
    /// Where the HTTP API listens
    #[arg(long, default_value = "127.0.0.1:7420", value_name = "ADDR")]
    listen: SocketAddr,
    /// How long a worker may be silent before its units go to others
    #[arg(long, default_value = "30s", value_name = "DURATION", value_parser = lease)]
    lease: u64,
    #[command(flatten)]
    bus: NatsArgs,
}

fn lease(given: &str) -> Result<u64, String> {
    Some(text::parse_duration(given)?)
        .filter(|&millis| millis >= 200)
        .ok_or_else(|| "a lease is at least 200ms".to_owned())
}

pub fn run(global: &Global, args: Args) -> Outcome {
    let root = crate::home()?;
    let home = take_home(global, &root)?;
    serve::run(async {
        let own = match &args.nats {
            Some(_) => None,
            None => Some(broker::start(&home, args.nats_listen).await?),
        };
        let url = args.nats.as_ref().or(own.as_ref().map(|broker| &broker.url)).cloned().unwrap_or_default();
        let inbox = format!("muster.{}.coordinator", args.bus.pool.pool());
        let (client, connections) = args.bus.connect(&url, inbox, Some(Duration::from_secs(10))).await?;
        let bus = Bus::Nats { client, connections, subjects: args.bus.pool.clone() };
        let signalled = serve::on_signal()?;
        let coordinator = Coordinator::start(home, bus, args.listen, args.lease).await?;
        tracing::info!(
            "serving the pool `{}` at {}; its key is {}",
            args.bus.pool.pool(),
            coordinator.url,
            coordinator.key()
        );
        tracing::info!(
            "commands on other homes need MUSTER_SERVER, and MUSTER_TOKEN from {}",
            root.join("pool/token").display()
        );
        if let Some(broker) = own {
            tracing::info!(
                "a worker joins with `muster worker --nats URL`, where URL is in {}",
                broker.url_file.display()
            );
        }
        if !args.listen.ip().is_loopback() {
            tracing::warn!("the API is plain HTTP: off loopback, use it only on a network that you trust");
        }
        signalled.await;
        tracing::info!("stopping; running units go on, and report when it is back");
        coordinator.close().await;
        Ok(())
    })
}

/// An idle local pool makes way. So does a command that was just trying to start one.
fn take_home(global: &Global, root: &Path) -> anyhow::Result<Home> {
    let started = Instant::now();
    loop {
        let refusal = match Home::lock(root) {
            Ok(home) => return Ok(home),
            Err(refusal) => refusal,
        };
        match Client::existing(&Global { server: None, ..global.clone() }) {
            Ok(Some(client)) if client.is_local() && stop::running(&client)? == 0 => {
                stop::stop(&client)?;
            }
            Ok(None) | Err(_) if started.elapsed() < Duration::from_secs(3) => {
                std::thread::sleep(Duration::from_millis(50))
            }
            _ => return Err(refusal),
        }
    }
}
