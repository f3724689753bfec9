//! The flag `--expires`, which tokens and invites share.

use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use muster_client::Client;
use muster_proto::{Refusal, Timestamp, features, text};

use crate::{show, submission};

/// Reads a span from now, or a date or a time, which is local unless it has an offset.
pub fn parse(when: &str) -> Result<Timestamp, String> {
    if let Ok(millis) = text::parse_duration(when) {
        let end = Timestamp::now()
            .as_millisecond()
            .saturating_add_unsigned(millis);
        return Timestamp::from_millisecond(end).map_err(|_| format!("`{when}` is too far off"));
    }
    let local = || {
        let time: DateTime = when.parse()?;
        TimeZone::system().to_timestamp(time)
    };
    when.parse()
        .or_else(|_| local())
        .map_err(|_| "give a span such as 12h or 90d, or a date such as 2030-03-01".to_owned())
}

/// Refuses to send an expiry to a coordinator that would ignore it.
pub fn check_support(client: &Client, expires: Option<Timestamp>) -> Result<(), Refusal> {
    submission::check_features(client, expires.map(|_| features::EXPIRES))
}

/// Formats an expiry for a table.
pub fn describe(expires: Option<Timestamp>) -> String {
    match expires {
        Some(at) if at <= Timestamp::now() => format!("{} (expired)", show::time(at)),
        Some(at) => show::time(at),
        None => "never".to_owned(),
    }
}
