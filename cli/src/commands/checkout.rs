//! `muster checkout`: lays out a unit's code and inputs in a folder, and prints its command.

use std::fs;
use std::path::{Path, PathBuf};

use indexmap::IndexMap;
use muster_proto::api::Recipe;
use muster_proto::files::{InnerPath, to_json};
use muster_proto::plan::{self, Command, template};
use muster_proto::receipt::Input;
use muster_proto::text::shell_word;
use muster_proto::{Refusal, text};
use serde_json::json;

use super::{Unit, answer};
use crate::{Global, Outcome, show};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    unit: Unit,
    /// A new or empty folder. Inputs and outputs go under its .muster/
    dir: PathBuf,
}

pub fn check_empty(dir: &Path) -> Result<(), Refusal> {
    match fs::read_dir(dir).map_or(dir.exists(), |mut entries| entries.next().is_some()) {
        true => Err(Refusal::bad_input(
            format!("{} is not an empty folder", dir.display()),
            "name a new one",
        )),
        false => Ok(()),
    }
}

pub fn run(global: &Global, args: &Args) -> Outcome {
    check_empty(&args.dir)?;
    let client = global.connect()?;
    let recipe: Recipe = client.get(&args.unit.route("recipe"), &[])?;
    let folder = std::path::absolute(&args.dir)?;
    let own = folder.join(".muster");
    // Made first, so that no link in the snapshot can stand in its place.
    for name in ["in", "out", "checkpoint"] {
        fs::create_dir_all(own.join(name))?;
    }
    let mut env = environment(&recipe, &own);
    if let Some(hash) = recipe.inputs {
        let list = client.blob(hash)?;
        for input in serde_json::from_slice::<Vec<Input>>(&list)? {
            let place = own.join("in").join(
                input
                    .folder
                    .parse::<InnerPath>()
                    .map_err(anyhow::Error::msg)?,
            );
            fs::create_dir_all(&place)?;
            client.save(
                &input.files.tree(|hash| client.tree(hash))?,
                input.worker.as_ref(),
                &place,
            )?;
        }
        fs::write(own.join("inputs.json"), list)?;
        env.insert(
            "MUSTER_INPUTS".to_owned(),
            own.join("inputs.json").display().to_string(),
        );
    }
    let command = command(&recipe, &own, &mut env)?;
    let exports = env
        .iter()
        .map(|(name, value)| format!("  {} \\\n", shell_word(&format!("{name}={value}"))));
    let words = command
        .iter()
        .map(|word| shell_word(word))
        .collect::<Vec<_>>()
        .join(" ");
    let script = format!(
        "cd {} && env \\\n{}  {words}",
        shell_word(&folder.to_string_lossy()),
        exports.collect::<String>()
    );
    fs::write(own.join("run.sh"), format!("{script}\n"))?;
    recipe.snapshot.map_or(Ok(()), |hash| {
        client.save(&client.tree(hash)?, None, &folder)
    })?;
    show::notes(caveats(&recipe));
    answer(
        global,
        &json!({"dir": folder.to_string_lossy(), "command": command, "env": env}),
        || {
            tell!(
                "{}/{} is laid out; run it with the lines below, or with `sh {}`",
                recipe.job,
                recipe.unit,
                args.dir.join(".muster/run.sh").display()
            );
            Ok(say!("{script}")?)
        },
    )
}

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
    env.extend(
        [
            ("WANDB_SWEEP_PARAM_PATH", config.display().to_string()),
            ("WANDB_MODE", "offline".to_owned()),
        ]
        .map(|(k, v)| (k.to_owned(), v)),
    );
    Ok(launch.argv(
        &rendered.argv,
        &recipe.params,
        "python3",
        &json.to_string_lossy(),
        |name| std::env::var(name).ok(),
    ))
}

/// What a worker would provide, and a checkout does not.
fn caveats(recipe: &Recipe) -> Vec<String> {
    let setup = recipe.setup.iter().map(|setup| match &setup.run {
        Command::Shell(script) => script.trim().to_owned(),
        Command::Exec(words) => words.join(" "),
    });
    let setup = setup.map(|command| {
        format!("it ran in the environment that this made in $MUSTER_ENV: {command}")
    });
    let data = &recipe.spec.ask.data;
    setup
        .chain((!data.is_empty()).then(|| {
            format!(
                "set MUSTER_DATA to a folder that holds {}",
                text::some_of(data, 5)
            )
        }))
        .collect()
}
