//! `muster campaign report`: says what a campaign has found.

use std::path::PathBuf;

use anyhow::Context;
use muster_engine::campaign::report::markdown;

use crate::commands::{self, Job, print_result};
use crate::show;
use crate::{CommandResult, Global};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    job: Job,
    /// HTML if it ends in .html, and else Markdown [default: Markdown on standard output]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

pub fn run(global: &Global, args: &Args) -> CommandResult {
    let client = global.connect()?;
    let view = super::fetch_view(&client, &args.job)?;
    let Some(file) = &args.output else {
        return print_result(global, &view, || {
            Ok(outln!("{}", markdown(&view).trim_end())?)
        });
    };
    if file
        .extension()
        .is_some_and(|extension| extension == "html" || extension == "htm")
    {
        return commands::report::write(
            global,
            &client,
            view.job,
            Some(file.clone()),
            commands::report::DEFAULT_DETAILS,
        );
    }
    show::check_replaceable(file)?;
    std::fs::write(file, markdown(&view))
        .with_context(|| format!("cannot write {}", file.display()))?;
    print_result(
        global,
        &serde_json::json!({"job": view.job, "file": file.to_string_lossy()}),
        || Ok(outln!("{}", file.display())?),
    )
}
