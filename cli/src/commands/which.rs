//! `muster which`: names the unit, the code and the command that made a file.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use muster_client::Client;
use muster_proto::api::{FileMaker, FileMakers, Recipe};
use muster_proto::plan::{Command, template};
use muster_proto::receipt::Outcome;
use muster_proto::{Hash, Refusal, features, text};

use super::print_result;
use super::receipt::{describe_revision, field};
use crate::{CommandResult, Global, show, submission};

#[derive(clap::Args)]
#[command(after_help = "The file is known by its content, so it may have been renamed or moved.")]
pub struct Args {
    /// A file that a unit made, such as a model or a figure
    file: PathBuf,
}

pub fn run(global: &Global, args: &Args) -> CommandResult {
    let sha256 = hash_file(&args.file)?;
    let client = global.connect()?;
    submission::check_features(&client, [features::SEARCH_FILES])?;
    client.disable_timeout();
    let found: FileMakers = client.get("/search/files", &[("sha256", Some(sha256.to_string()))])?;
    let Some((first, others)) = found.makers.split_first() else {
        return Err(Refusal::not_found(
            format!(
                "no unit of this pool made a file with the content of {}",
                args.file.display()
            ),
            "check that the file was not changed since, and that this is the pool which ran it",
        )
        .into());
    };
    print_result(global, &found, || {
        let command =
            filled_command(&client, first).unwrap_or_else(|| show::command_line(&first.command));
        print_maker(first, &client.status(first.job)?.name, &command)?;
        if !others.is_empty() {
            let names = others.iter().map(|it| format!("{}/{}", it.job, it.unit));
            let attempts = text::count(found.count - 1, "later attempt");
            let names = text::some_of(names.take(5), 5);
            field(
                "also",
                format!("{attempts} made the same bytes, first {names}"),
            )?;
        }
        let FileMaker {
            job, unit, attempt, ..
        } = first;
        Ok(outln!(
            "next: muster receipt {job} {unit} --attempt {attempt}; muster checkout {job} {unit} DIR; \
             muster reproduce {job} {unit}"
        )?)
    })
}

fn hash_file(path: &Path) -> Result<Hash, Refusal> {
    let (sha256, _) = File::open(path)
        .and_then(Hash::of_reader)
        .map_err(|error| {
            Refusal::bad_input(
                format!("cannot read {}: {error}", path.display()),
                "name one file; of a folder, any file in it will do",
            )
        })?;
    Ok(sha256)
}

/// Returns the command with its parameters' values in place of the variables that carry them. There is none if the unit's
/// command has changed since, or if a value would need quotes.
fn filled_command(client: &Client, maker: &FileMaker) -> Option<String> {
    let path = format!("/jobs/{}/units/{}/recipe", maker.job, maker.unit);
    let recipe: Recipe = client.get(&path, &[]).ok()?;
    let rendered = template::render(&recipe.spec.run, &maker.params).ok()?;
    let needs_quotes = |(_, value): &(String, String)| text::shell_word(value) != *value;
    if rendered.argv != maker.command || rendered.env.iter().any(needs_quotes) {
        return None;
    }
    let fill = |text: &String| template::fill(text, &maker.params, str::to_owned);
    Some(match &recipe.spec.run {
        Command::Shell(script) => fill(script),
        Command::Exec(words) => show::command_line(words.iter().map(fill)),
    })
}

fn print_maker(maker: &FileMaker, job_name: &str, command: &str) -> io::Result<()> {
    let FileMaker {
        job, unit, attempt, ..
    } = maker;
    let ending = match maker.outcome {
        Outcome::Succeeded => "",
        _ => ", which did not succeed",
    };
    field("unit", format!("{job}/{unit}, attempt {attempt}{ending}"))?;
    field("job", job_name)?;
    field("file", &maker.path)?;
    field("command", command)?;
    field("parameters", show::pairs(&maker.params))?;
    field("snapshot", show::or_empty(maker.snapshot))?;
    field(
        "git",
        show::or_empty(maker.git.as_ref().map(describe_revision)),
    )?;
    field(
        "started",
        format!("{} on {}", show::time(maker.started), maker.worker),
    )
}
