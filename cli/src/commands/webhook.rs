//! The hidden command with which a coordinator posts a notification to a webhook.

use std::io::Read;
use std::process::ExitCode;
use std::time::Duration;

use crate::CommandResult;

const TIMEOUT: Duration = Duration::from_secs(30);

/// Posts standard input to `$MUSTER_URL`. The URL is no argument, since it is often a secret.
pub fn run() -> CommandResult {
    let url = std::env::var("MUSTER_URL").unwrap_or_default();
    let mut body = Vec::new();
    std::io::stdin().read_to_end(&mut body)?;
    let sent = muster_net::http::agent(&url, Some(TIMEOUT))?
        .post(&url)
        .header("content-type", "application/json")
        .send(&body);
    match sent.map(|response| response.status()) {
        Ok(status) if status.is_success() => return Ok(ExitCode::SUCCESS),
        Ok(status) => errln!("the webhook answered {status}"),
        Err(error) => errln!("the webhook cannot be reached: {error}"),
    }
    Ok(ExitCode::FAILURE)
}
