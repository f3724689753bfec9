//! Builds the HTTP client for servers outside the pool, such as a model's endpoint or a webhook.

use std::time::Duration;

use muster_proto::Refusal;
use ureq::Agent;
use ureq::http::Uri;

/// Returns an HTTP client for `url`, whose requests may each take `timeout`. It follows no redirect, which would
/// take a key or a job's news elsewhere.
pub fn agent(url: &str, timeout: Option<Duration>) -> Result<Agent, Refusal> {
    let uri = parse(url)?;
    let mut config = Agent::config_builder()
        .http_status_as_error(false)
        .max_redirects(0)
        .timeout_connect(Some(Duration::from_secs(20)))
        .timeout_global(timeout);
    if is_on_loopback(&uri) {
        config = config.proxy(None);
    }
    if uri.scheme_str() == Some("https") {
        config = config.tls_config(crate::tls::for_https(None)?);
    }
    Ok(config.build().into())
}

pub(crate) fn parse(url: &str) -> Result<Uri, Refusal> {
    url.parse().map_err(|error| {
        Refusal::bad_input(format!("the URL cannot be read: {error}"), "correct it")
    })
}

pub(crate) fn is_on_loopback(uri: &Uri) -> bool {
    uri.host()
        .is_some_and(|host| host == "localhost" || host == "[::1]" || host.starts_with("127."))
}
