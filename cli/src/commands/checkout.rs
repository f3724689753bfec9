//! `muster checkout`: lays out a unit's code and inputs in a folder, and prints its command.

use std::fs;
use std::path::{Path, PathBuf};

use indexmap::IndexMap;
use muster_client::{Client, Destination};
use muster_proto::api::Recipe;
use muster_proto::files::{InnerPath, to_json};
use muster_proto::plan::{self, Command, template};
use muster_proto::receipt::Input;
use muster_proto::text::shell_word;
use muster_proto::{Hash, Refusal, text};
use serde_json::json;

use super::{Unit, print_result};
use crate::{CommandResult, Global, show};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    unit: Unit,
    /// A new or empty folder. Inputs and outputs go under its .muster/
    dir: PathBuf,
}

/// Refuses a path at which there is anything but an empty folder.
pub fn check_empty(dir: &Path) -> Result<(), Refusal> {
    let is_taken = match fs::read_dir(dir) {
        Ok(mut entries) => entries.next().is_some(),
        Err(_) => dir.exists(),
    };
    if is_taken {
        return Err(Refusal::bad_input(
            format!("{} is not an empty folder", dir.display()),
            "name a new one",
        ));
    }
    Ok(())
}

pub fn run(global: &Global, args: &Args) -> CommandResult {
    check_empty(&args.dir)?;
    let client = global.connect()?;
    super::job_names::note_if_shared(&client, &args.unit.job);
    let recipe: Recipe = client.get(&args.unit.route("recipe"), &[])?;
    let folder = std::path::absolute(&args.dir)?;
    let own = folder.join(".muster");
    // Made first, so that no link in the snapshot can stand in its place.
    for name in ["in", "out", "checkpoint"] {
        fs::create_dir_all(own.join(name))?;
    }
    let mut env = environment(&recipe, &own);
    if let Some(inputs) = recipe.inputs {
        let list = download_inputs(&client, inputs, &own)?;
        env.insert("MUSTER_INPUTS".to_owned(), list.display().to_string());
    }
    let command = command(&recipe, &own, &mut env)?;
    let script = script(&folder, &env, &command);
    fs::write(own.join("run.sh"), format!("{script}\n"))?;
    if let Some(snapshot) = recipe.snapshot {
        client.save(&client.tree(snapshot)?, None, &folder)?;
    }
    print_caveats(&recipe);
    let summary = json!({"dir": folder.to_string_lossy(), "command": command, "env": env});
    print_result(global, &summary, || {
        errln!(
            "{}/{} is laid out; run it with the lines below, or with `sh {}`",
            recipe.job,
            recipe.unit,
            args.dir.join(".muster/run.sh").display()
        );
        Ok(outln!("{script}")?)
    })
}

/// Downloads a unit's inputs below `own`, and returns the path of the file that lists them.
fn download_inputs(client: &Client, inputs: Hash, own: &Path) -> anyhow::Result<PathBuf> {
    let list = client.blob(inputs)?;
    let inputs: Vec<Input> = serde_json::from_slice(&list)?;
    let trees = client.trees(inputs.iter().map(|input| &input.files))?;
    let mut destinations = Vec::new();
    for (input, tree) in inputs.iter().zip(&trees) {
        let folder: InnerPath = input.folder.parse().map_err(anyhow::Error::msg)?;
        let root = own.join("in").join(folder);
        fs::create_dir_all(&root)?;
        let holder = input.worker.as_ref();
        destinations.push(Destination { tree, holder, root });
    }
    client
        .save_all(&destinations)
        .collect::<anyhow::Result<()>>()?;
    let path = own.join("inputs.json");
    fs::write(&path, list)?;
    Ok(path)
}

/// Returns the lines of shell that run the command in `folder`.
fn script(folder: &Path, env: &IndexMap<String, String>, command: &[String]) -> String {
    let mut script = format!("cd {} && env \\\n", shell_word(&folder.to_string_lossy()));
    for (name, value) in env {
        script += &format!("  {} \\\n", shell_word(&format!("{name}={value}")));
    }
    format!("{script}  {}", show::command_line(command))
}

/// Returns the variables that a worker would set. `own` is the checkout's `.muster` folder.
fn environment(recipe: &Recipe, own: &Path) -> IndexMap<String, String> {
    let path = |name: &str| own.join(name).display().to_string();
    let standard = [
        ("MUSTER_JOB", recipe.job.to_string()),
        ("MUSTER_UNIT", recipe.unit.clone()),
        ("MUSTER_ATTEMPT", "1".to_owned()),
        ("MUSTER_WORKER", "checkout".to_owned()),
        (
            "MUSTER_PARAMS",
            String::from_utf8_lossy(&to_json(&recipe.params)).into_owned(),
        ),
        ("MUSTER_IN", path("in")),
        ("MUSTER_OUT", path("out")),
        ("MUSTER_CHECKPOINT", path("checkpoint")),
        ("MUSTER_GPU_COUNT", recipe.spec.ask.gpus.to_string()),
        ("MUSTER_PORT", "29500".to_owned()),
    ];
    let planned = recipe.spec.env.iter().map(|(name, value)| {
        (
            name.clone(),
            template::fill(value, &recipe.params, str::to_owned),
        )
    });
    planned
        .chain(standard.map(|(name, value)| (name.to_owned(), value)))
        .collect()
}

/// Returns the unit's command with its parameters filled in, and adds the variables that go with it to `env`.
fn command(
    recipe: &Recipe,
    own: &Path,
    env: &mut IndexMap<String, String>,
) -> anyhow::Result<Vec<String>> {
    let mut rendered =
        template::render(&recipe.spec.run, &recipe.params).map_err(anyhow::Error::msg)?;
    if recipe.spec.strict {
        plan::shell::make_strict(&mut rendered.argv, Some("bash"));
    }
    if let Some(pattern) = &recipe.spec.checkpoint {
        let folder =
            plan::checkpoint_folder(pattern, &recipe.params).map_err(anyhow::Error::msg)?;
        env.insert(
            "MUSTER_CHECKPOINT".to_owned(),
            own.with_file_name(folder.as_str()).display().to_string(),
        );
    }
    env.extend(rendered.env);
    let Some(launch) = &recipe.spec.wandb else {
        return Ok(rendered.argv);
    };
    let config = own.join("wandb.yaml");
    let json = own.join("wandb.json");
    fs::write(&config, launch.config_file(&recipe.params))?;
    fs::write(&json, launch.json(&recipe.params))?;
    env.insert(
        "WANDB_SWEEP_PARAM_PATH".to_owned(),
        config.display().to_string(),
    );
    env.insert("WANDB_MODE".to_owned(), "offline".to_owned());
    Ok(launch.argv(
        &rendered.argv,
        &recipe.params,
        "python3",
        &json.to_string_lossy(),
        |name| std::env::var(name).ok(),
    ))
}

/// Prints what a worker would provide, and a checkout does not.
fn print_caveats(recipe: &Recipe) {
    if let Some(setup) = &recipe.setup {
        let command = match &setup.run {
            Command::Shell(script) => script.trim().to_owned(),
            Command::Exec(words) => words.join(" "),
        };
        show::note(format!(
            "it ran in the environment that this made in $MUSTER_ENV: {command}"
        ));
    }
    let data = &recipe.spec.ask.data;
    if !data.is_empty() {
        show::note(format!(
            "set MUSTER_DATA to a folder that holds {}",
            text::some_of(data, 5)
        ));
    }
}
