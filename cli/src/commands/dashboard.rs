//! `muster dashboard`: prints the address of the live dashboard.

use muster_client::Client;
use serde_json::json;

use super::print_result;
use crate::{CommandResult, Global};

/// Returns the address to give to a browser. With TLS, that is not the one which commands on this home use.
fn public_url(global: &Global, client: &Client) -> String {
    if global.server().is_none()
        && let Ok(root) = muster_client::home()
        && let Some((endpoint, _)) = muster_coordinator::home::endpoint(&root)
        && let Some(url) = endpoint.public
    {
        return url;
    }
    client.url()
}

pub fn run(global: &Global) -> CommandResult {
    let client = global.connect()?;
    let caller = client.pool_info()?.caller;
    let visitor_token = if client.is_local() {
        client.get::<Option<String>>("/visit", &[])?
    } else {
        None
    };
    let token = visitor_token.unwrap_or_else(|| client.token());
    // The token stands after the `#`, which a browser sends to no server.
    let url = format!("{}/#token={token}", public_url(global, &client));
    print_result(global, &json!({"url": url}), || {
        outln!("{url}")?;
        if client.is_local() {
            errln!(
                "note: the address holds a token, and lasts until the local pool exits; an open page keeps it running"
            );
        } else {
            errln!(
                "note: the address holds the token of {}; to share a view, make one with `muster token create NAME --role read-only`",
                caller.name
            );
        }
        Ok(())
    })
}
