//! `muster ledger`: exports the ledger.

use std::process::ExitCode;

use muster_client::response;

use crate::{CommandResult, Global};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print every event as JSON Lines, ending in a signed checkpoint
    Export,
}

pub fn run(global: &Global, Command::Export: &Command) -> CommandResult {
    let response = global.connect()?.fetch("/ledger", &[])?;
    std::io::copy(
        &mut response::reader(response),
        &mut std::io::stdout().lock(),
    )?;
    Ok(ExitCode::SUCCESS)
}
