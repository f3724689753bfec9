//! Signs and checks the addresses of the listener for transfers.
//!
//! The listener's certificate and the key of its signatures are made at each start. Workers learn the certificate
//! with each address, over the bus that they already trust, so the listener needs no setting to be safe.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use muster_proto::files::to_json;
use muster_proto::wire::{LISTENER_NAME, Listener, Route};
use muster_proto::{Hash, WorkerName, limits};
use ring::hmac;
use serde::{Deserialize, Serialize};
use tokio_rustls::TlsAcceptor;

use super::tls;
use crate::storage::home::random;

/// What an address lets its holder do.
#[derive(Serialize, Deserialize)]
pub enum Ticket {
    /// Read this blob.
    Get(Hash),
    /// Write a range of one worker's draft of a blob.
    Put {
        worker: WorkerName,
        hash: Hash,
        offset: u64,
        end: u64,
    },
}

/// The signer of one listener's addresses.
pub struct Tickets {
    /// How workers reach and trust the listener.
    pub route: Route,
    key: hmac::Key,
    started: Instant,
}

impl Tickets {
    /// Makes the keys of a listener at `address`. If that is every address, workers are sent to `host`, or else to
    /// the host of their NATS.
    pub fn new(
        address: SocketAddr,
        is_port_random: bool,
        host: Option<String>,
    ) -> anyhow::Result<(Tickets, TlsAcceptor)> {
        let (certificate, acceptor) = tls::for_one_start(LISTENER_NAME)?;
        let is_everywhere = address.ip().is_unspecified();
        let listener = Listener {
            host: if is_everywhere {
                host
            } else {
                Some(address.ip().to_string())
            },
            port: address.port(),
            is_port_random,
        };
        let tickets = Tickets {
            route: Route {
                listener: Some(listener),
                certificates: Some(certificate),
            },
            key: hmac::Key::new(hmac::HMAC_SHA256, &random::<32>()?),
            started: Instant::now(),
        };
        Ok((tickets, acceptor))
    }

    /// Returns the address for a ticket.
    pub fn sign(&self, ticket: &Ticket) -> String {
        let expires = self.started.elapsed() + Duration::from_millis(limits::SIGNED_ADDRESS_MS);
        let claim = BASE64.encode(to_json(&(ticket, expires.as_secs())));
        let signature = BASE64.encode(hmac::sign(&self.key, claim.as_bytes()));
        format!("https://{LISTENER_NAME}/{claim}.{signature}")
    }

    /// Returns the ticket in the last part of an address, if this signer has signed it and it has not expired.
    pub fn check(&self, signed: &str) -> Option<Ticket> {
        let (claim, signature) = signed.split_once('.')?;
        hmac::verify(&self.key, claim.as_bytes(), &BASE64.decode(signature).ok()?).ok()?;
        let (ticket, expires): (Ticket, u64) =
            serde_json::from_slice(&BASE64.decode(claim).ok()?).ok()?;
        (self.started.elapsed().as_secs() < expires).then_some(ticket)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_unchanged_address_of_this_start_is_taken() -> anyhow::Result<()> {
        let signer = || Tickets::new(([127, 0, 0, 1], 1).into(), false, None).map(|made| made.0);
        let tickets = signer()?;
        let sign = |hash| {
            let url = tickets.sign(&Ticket::Get(hash));
            url.replace(&format!("https://{LISTENER_NAME}/"), "")
        };
        let (one, other) = (sign(Hash::ZERO), sign(Hash::of(b"other")));
        assert!(matches!(tickets.check(&one), Some(Ticket::Get(Hash::ZERO))));
        let dot = one.find('.').unwrap_or_default();
        let mixed = format!("{}{}", &other[..dot], &one[dot..]);
        assert!(tickets.check(&mixed).is_none());
        assert!(signer()?.check(&one).is_none());
        Ok(())
    }
}
