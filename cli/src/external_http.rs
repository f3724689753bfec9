//! HTTP to servers that are not the pool: a model's endpoint, and a webhook.

use std::io::Read;
use std::time::Duration;

use muster_proto::Refusal;
use ureq::Agent;
use ureq::http::Uri;

use crate::{Outcome, Verdict};

/// It follows no redirect, which would take a key or a job's news elsewhere.
pub fn agent(url: &str, patience: Option<Duration>) -> Result<Agent, Refusal> {
    let uri: Uri = url.parse().map_err(|error| {
        Refusal::bad_input(format!("the URL cannot be read: {error}"), "correct it")
    })?;
    let mut config = Agent::config_builder()
        .http_status_as_error(false)
        .max_redirects(0)
        .timeout_connect(Some(Duration::from_secs(20)))
        .timeout_global(patience);
    if uri
        .host()
        .is_some_and(|host| host == "localhost" || host == "[::1]" || host.starts_with("127."))
    {
        config = config.proxy(None);
    }
    if uri.scheme_str() == Some("https") {
        config = config.tls_config(crate::tls::for_https(None)?);
    }
    Ok(config.build().into())
}

/// Posts standard input to `$MUSTER_URL`. The URL is no argument, since it is often a secret.
pub fn post() -> Outcome {
    let url = std::env::var("MUSTER_URL").unwrap_or_default();
    let mut body = Vec::new();
    std::io::stdin().read_to_end(&mut body)?;
    let sent = agent(&url, Some(Duration::from_secs(30)))?
        .post(&url)
        .header("content-type", "application/json")
        .send(&body);
    match sent.map(|response| response.status()) {
        Ok(status) if status.is_success() => return Ok(Verdict::Good),
        Ok(status) => tell!("the webhook answered {status}"),
        Err(error) => tell!("the webhook cannot be reached: {error}"),
    }
    Ok(Verdict::Bad)
}
