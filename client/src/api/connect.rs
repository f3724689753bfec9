//! Chooses the coordinator that a client talks to, and finds it again when it has restarted.

use std::cell::{Cell, RefCell};
use std::path::PathBuf;
use std::time::Duration;

use muster_proto::Refusal;
use ureq::Agent;
use ureq::tls::TlsConfig;

use super::{Address, Client, Location, RESPONSE_TIMEOUT, RETRY_PERIOD};
use crate::terminal::note;
use crate::{home, local_pool};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// A terminal and its forwarded ports make many calls at once, and each new connection costs a handshake.
const IDLE_CONNECTIONS: usize = 10;

impl Client {
    /// Returns a client of `server`, or else of the coordinator on this home, or else of a local pool that it starts.
    pub fn connect(server: Option<&str>) -> Result<Client, Refusal> {
        if let Some(server) = server {
            return Client::of_server(server);
        }
        let root = home()?;
        if let Some(address) = local_pool::find_coordinator(&root) {
            match Client::on_home(address) {
                // A local pool may exit between being found and being asked.
                Err(_) if local_pool::find_coordinator(&root).is_none() => {}
                connected => return connected,
            }
        }
        let was_cluster = muster_coordinator::home::is_a_clusters(&root);
        let client = Client::on_home(local_pool::start(&root)?)?;
        if client.is_local() {
            if was_cluster {
                note(
                    "this home's coordinator is not running, so its pool goes on as a local pool, on this machine alone",
                );
            }
            local_pool::await_worker(&client);
        }
        Ok(client)
    }

    /// Returns a client of `server`, or else of the coordinator on this home if one runs. It starts nothing.
    pub fn connect_if_running(server: Option<&str>) -> Result<Option<Client>, Refusal> {
        match server {
            Some(server) => Client::of_server(server).map(Some),
            None => local_pool::find_coordinator(&home()?)
                .map(Client::on_home)
                .transpose(),
        }
    }

    fn of_server(server: &str) -> Result<Client, Refusal> {
        let url = match server.split_once("://") {
            None => format!("http://{server}"),
            Some(("http" | "https", _)) => server.to_owned(),
            Some(_) => {
                let remedy = "give the coordinator's --listen address, as in http://127.0.0.1:7420";
                return Err(Refusal::bad_input(
                    format!("`{server}` is not an http:// or https:// address"),
                    remedy,
                ));
            }
        };
        let tls = if url.starts_with("https") {
            tls_from_environment()?
        } else {
            TlsConfig::default()
        };
        let address = Address {
            url: url.trim_end_matches('/').to_owned(),
            token: token_from_environment().unwrap_or_default(),
        };
        Ok(Client::new(address, Location::Server, tls))
    }

    fn on_home(address: Address) -> Result<Client, Refusal> {
        let mut client = Client::new(address, Location::Home, TlsConfig::default());
        if client.pool_info()?.local {
            client.location = Location::LocalPool;
        }
        match token_from_environment() {
            Some(_) if client.is_local() => {
                note(
                    "MUSTER_TOKEN is not used: this is the local pool, since MUSTER_SERVER is not set",
                );
            }
            Some(token) => client.address.get_mut().token = token,
            None => {}
        }
        Ok(client)
    }

    fn new(address: Address, location: Location, tls: TlsConfig) -> Client {
        let config = Agent::config_builder()
            .http_status_as_error(false)
            // A proxy from the environment must never see the token.
            .proxy(None)
            .max_redirects(0)
            .max_idle_connections_per_host(IDLE_CONNECTIONS)
            .tls_config(tls)
            .timeout_connect(Some(CONNECT_TIMEOUT));
        Client {
            agent: config.build().into(),
            direct: Default::default(),
            address: RefCell::new(address),
            location,
            retry_period: Cell::new(RETRY_PERIOD),
            response_timeout: Cell::new(Some(RESPONSE_TIMEOUT)),
            traceparent: RefCell::new(None),
            lacks_packs: Default::default(),
        }
    }

    /// Looks the coordinator up again, since it may have come back on another port.
    pub(super) fn refresh_address(&self) -> Result<(), Refusal> {
        match self.location {
            Location::Server => {}
            Location::Home => {
                if let Some(mut address) = local_pool::find_coordinator(&home()?) {
                    address.token = token_from_environment().unwrap_or(address.token);
                    self.address.replace(address);
                }
            }
            Location::LocalPool => {
                self.address.replace(local_pool::find_or_restart(&home()?)?);
            }
        }
        Ok(())
    }
}

fn token_from_environment() -> Option<String> {
    std::env::var("MUSTER_TOKEN")
        .ok()
        .map(|token| token.trim().to_owned())
        .filter(|token| !token.is_empty())
}

fn tls_from_environment() -> Result<TlsConfig, Refusal> {
    let authority = std::env::var_os("MUSTER_CA")
        .filter(|path| !path.is_empty())
        .map(PathBuf::from);
    muster_net::tls::for_https(authority.as_deref()).map_err(|refusal| Refusal {
        remedy: format!("{} in MUSTER_CA", refusal.remedy),
        ..refusal
    })
}
