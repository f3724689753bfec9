//! `muster dashboard`: prints the address of the live dashboard.

use muster_client::Client;
use serde_json::json;

use super::answer;
use crate::{Global, Outcome};

/// The address to give to a browser.
fn public_url(global: &Global, client: &Client) -> String {
    let root = muster_client::home()
        .ok()
        .filter(|_| global.server.as_deref().is_none_or(str::is_empty));
    let public = root.and_then(|root| muster_coordinator::home::endpoint(&root)?.0.public);
    public.unwrap_or_else(|| client.url())
}

/// The token stands after the `#`, which a browser sends to no server.
pub fn run(global: &Global) -> Outcome {
    let client = global.connect()?;
    let caller = client.pool_info()?.caller;
    let visit = if client.is_local() {
        client.get::<Option<String>>("/visit", &[])?
    } else {
        None
    };
    let url = format!(
        "{}/#token={}",
        public_url(global, &client),
        visit.unwrap_or_else(|| client.token())
    );
    answer(global, &json!({"url": url}), || {
        say!("{url}")?;
        match client.is_local() {
            true => {
                tell!(
                    "note: the address holds a token, and lasts until the local pool exits; an open page keeps it running"
                );
            }
            false => {
                tell!(
                    "note: the address holds the token of {}; to share a view, make one with `muster token create NAME --role read-only`",
                    caller.name
                );
            }
        }
        Ok(())
    })
}
