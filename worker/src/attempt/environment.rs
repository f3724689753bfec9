//! Builds the command line and the environment variables of a unit.

use std::path::Path;

use muster_proto::files::to_json;
use muster_proto::limits;
use muster_proto::plan::{is_pool_variable, shell, template};

use super::workspace::{IN, LOG, OUT, WORK};
use super::{Attempt, AttemptError};
use crate::keeper::Run;

/// Returns a path as the value of a variable or an argument.
pub fn path_text(path: &Path) -> String {
    path.to_string_lossy().into_owned()
}

impl Run {
    /// Sets an environment variable for the command.
    pub(super) fn set(&mut self, name: &str, value: impl ToString) {
        self.env.push((name.to_owned(), value.to_string()));
    }

    /// A variable as the command would see it now.
    pub(super) fn get(&self, name: &str) -> Option<String> {
        let inherited = || match &self.shell {
            _ if self.container.is_some() => None,
            Some(shell) => shell.get(name).cloned(),
            None => std::env::var(name).ok().filter(|_| !is_pool_variable(name)),
        };
        self.env
            .iter()
            .rfind(|(key, _)| key == name)
            .map(|(_, value)| value.clone())
            .or_else(inherited)
    }

    /// Sets an environment variable, unless the command would have it already.
    pub(super) fn set_default(&mut self, name: &str, value: impl ToString) {
        if self.get(name).is_none() {
            self.set(name, value);
        }
    }

    /// Puts `folder` first in a search path such as `PATH`.
    pub(super) fn prepend(&mut self, name: &str, folder: &Path) {
        if self.get(name).is_none()
            && let Some(container) = &mut self.container
        {
            container.continued_paths.insert(name.to_owned());
        }
        let rest = self
            .get(name)
            .filter(|rest| !rest.is_empty())
            .map_or(String::new(), |rest| format!(":{rest}"));
        self.set(name, path_text(folder) + &rest);
    }

    /// Points the shell, pip and uv at an environment.
    pub(super) fn use_environment(&mut self, env: &Path) {
        if self.container.is_none() {
            self.set_default("PATH", "/usr/local/bin:/usr/bin:/bin");
        }
        self.prepend("PATH", &env.join("bin"));
        for name in ["MUSTER_ENV", "VIRTUAL_ENV", "UV_PROJECT_ENVIRONMENT"] {
            self.set(name, path_text(env));
        }
    }
}

impl Attempt<'_> {
    /// Returns a [`Run`] with the settings that a unit's command and its `setup` have in common.
    pub(super) fn base_run(&self, folder: &Path, log: &str) -> Run {
        let mut run = Run {
            folder: folder.to_owned(),
            shell: self.task.shell.clone(),
            grace_ms: self.task.control.grace().as_millis() as u64,
            log: self.scratch(log),
            env: vec![self.worker.keepers.home_variable()],
            hidden_variables: self.task.secrets.hidden_variables.clone(),
            secrets: self.task.secrets.values.clone(),
            ..Run::default()
        };
        run.env.extend(self.task.secrets.personal.clone());
        self.enter_container(&mut run);
        run.set("PWD", path_text(folder));
        run.set("MUSTER_WORKER", &self.worker.config.name);
        // Without it Python holds its output back, and logs and metrics come only at the end.
        run.set_default("PYTHONUNBUFFERED", 1);
        run
    }

    /// Returns the unit's command with all its settings. `env_folder` is what `setup` has built.
    pub(super) fn command(
        &mut self,
        env_folder: Option<&Path>,
        port: u16,
    ) -> Result<Run, AttemptError> {
        let grant = self.grant;
        let spec = &self.grant.spec;
        let work = self.folder.join(WORK);
        let mut run = self.base_run(self.users_folder().unwrap_or(&work), LOG);
        // Numerical libraries start a thread for every core, however many units share the machine.
        run.set_default("OMP_NUM_THREADS", spec.ask.cpus);
        for (name, value) in &spec.env {
            run.set(name, template::fill(value, &grant.params, str::to_owned));
        }
        if let Some(env) = env_folder {
            run.use_environment(env);
            run.set(
                "MUSTER_SETUP_CODE",
                path_text(&env.with_file_name(super::setup::CODE)),
            );
            // Units share the environment, so `uv run` must not change it.
            run.set_default("UV_NO_SYNC", 1);
        }
        self.describe_attempt(&mut run, port);
        self.set_command_line(&mut run)?;
        self.prepare_python(&mut run);
        if let Some(activate) = grant
            .setup
            .as_ref()
            .and_then(|setup| setup.activate.as_ref())
        {
            run.activation = activation(activate, self.bash()).into();
        }
        run.timeout_ms = spec.timeout_ms;
        run.memory_mib = Some(spec.ask.memory_mib).filter(|&limit| limit > 0);
        self.prepare_metrics(&mut run);
        self.give_temporary_folder(&mut run);
        self.prepare_channels(&mut run);
        self.isolate_command(&mut run, env_folder.and_then(Path::parent))?;
        self.contain_command(&mut run, env_folder.and_then(Path::parent))?;
        Ok(run)
    }

    /// Fills in the unit's parameters, and puts the resulting command into `run` and the receipt.
    fn set_command_line(&mut self, run: &mut Run) -> Result<(), AttemptError> {
        let spec = &self.grant.spec;
        let rendered =
            template::render(&spec.run, &self.grant.params).map_err(AttemptError::Unit)?;
        run.env.extend(rendered.env);
        run.argv = match &spec.wandb {
            Some(launch) => self.launch_as_agent(launch, &rendered.argv, run)?,
            None => rendered.argv,
        };
        if spec.strict {
            shell::make_strict(&mut run.argv, self.bash());
        }
        // A receipt that does not fit a message could never be delivered.
        if to_json(&run.argv).len() > 2 * limits::UNIT_BYTES {
            return Err(AttemptError::Unit(
                "with its parameters filled in, its command exceeds 128 KiB".to_owned(),
            ));
        }
        self.receipt.command.clone_from(&run.argv);
        if spec.wandb.is_some() {
            // A sweep's command can hold the values of variables.
            for word in &mut self.receipt.command {
                *word = self.task.secrets.mask(word);
            }
        }
        if let Some(role) = &spec.role {
            self.receipt.command = role.shown_command();
            run.argv = self.launch_role(role)?;
        }
        Ok(())
    }

    /// Sets the `MUSTER_` variables that tell the command of its attempt and its folders.
    fn describe_attempt(&self, run: &mut Run, port: u16) {
        let grant = self.grant;
        run.set("MUSTER_JOB", grant.job);
        run.set("MUSTER_UNIT", &grant.unit);
        run.set("MUSTER_ATTEMPT", grant.attempt);
        run.set(
            "MUSTER_PARAMS",
            String::from_utf8_lossy(&to_json(&grant.params)),
        );
        if let Some(trace) = grant.trace {
            let attempt = trace.attempt(grant.job, &grant.unit, grant.attempt);
            run.set(
                "TRACEPARENT",
                trace.traceparent(trace.child(attempt, "execute")),
            );
        }
        run.set("MUSTER_OUT", path_text(&self.folder.join(OUT)));
        run.set("MUSTER_IN", path_text(&self.folder.join(IN)));
        run.set("MUSTER_CHECKPOINT", path_text(&self.checkpoint.folder));
        if grant.checkpoint.is_some() {
            run.set("MUSTER_RESUMED", 1);
        }
        if grant.has_inputs {
            run.set("MUSTER_INPUTS", path_text(&self.exchange("inputs.json")));
        }
        if !grant.spec.ask.data.is_empty() {
            run.set("MUSTER_DATA", path_text(&self.exchange("data")));
        }
        self.describe_gpus(run, port);
        self.describe_nodes(run);
    }

    /// Returns the bash for the unit's command. An image is taken to have one.
    fn bash(&self) -> Option<&'static str> {
        if self.container.is_some() {
            return Some("bash");
        }
        ["/bin/bash", "/usr/bin/bash"]
            .into_iter()
            .find(|path| Path::new(path).exists())
    }
}

/// The words that run `activate`, a script's path or lines of shell, and then the words after them.
/// It runs in a function, because conda's scripts would take the command's words as their own.
fn activation(activate: &str, bash: Option<&str>) -> [String; 4] {
    let source = if activate.trim().contains(char::is_whitespace) {
        ""
    } else {
        ". "
    };
    let shell = bash.unwrap_or("sh");
    let script = format!(
        "muster_activate() {{\n{source}{activate}\n}}\nmuster_activate || exit\nexec \"$@\""
    );
    [
        shell.to_owned(),
        "-c".to_owned(),
        script,
        "activate".to_owned(),
    ]
}
