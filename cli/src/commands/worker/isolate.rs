//! The flags with which a worker isolates its units, and the choice of the paths that it hides from them.

use std::path::{Path, PathBuf};

use muster_proto::Refusal;
use muster_worker::home::Home;
use muster_worker::isolation::{self, Isolation};

/// The flags that isolate units. The local pool takes them from the environment of the command that starts it.
#[derive(clap::Args)]
pub struct IsolationArgs {
    /// Keep units from its home and credentials, and from each other. The home remembers this with its invite
    #[arg(long, env = "MUSTER_ISOLATE", value_parser = clap::builder::FalseyValueParser::new())]
    isolate: bool,
    /// With --isolate, another file or folder that units cannot read, such as ~/.ssh
    #[arg(long, env = "MUSTER_HIDE", value_delimiter = ',', value_name = "PATH")]
    hide: Vec<PathBuf>,
}

impl IsolationArgs {
    /// Refuses flags that no worker could follow on this machine.
    pub fn check(&self) -> Result<(), Refusal> {
        if self.isolate {
            isolation::check()?;
        }
        self.hidden_paths(self.isolate).map(drop)
    }

    /// Returns the absolute paths that `--hide` names. Each must exist, so that a slip does not leave one open.
    fn hidden_paths(&self, is_isolated: bool) -> Result<Vec<PathBuf>, Refusal> {
        if !is_isolated && !self.hide.is_empty() {
            return Err(Refusal::bad_input(
                "--hide hides nothing without --isolate",
                "add --isolate",
            ));
        }
        let resolve = |path: &PathBuf| {
            path.canonicalize().map_err(|error| {
                Refusal::bad_input(
                    format!("cannot hide {}: {error}", path.display()),
                    "correct --hide",
                )
            })
        };
        self.hide.iter().map(resolve).collect()
    }

    /// Returns what the worker hides, if it isolates its units. A worker that joins by the invite which its home
    /// remembers stays isolated, so that leaving the flag out does not open that invite to units.
    pub fn start(
        &self,
        root: &Path,
        home: &Home,
        is_invite_remembered: bool,
        credentials: Vec<PathBuf>,
    ) -> anyhow::Result<Option<Isolation>> {
        let remembered = if is_invite_remembered {
            home.isolation()?
        } else {
            None
        };
        let is_isolated = self.isolate || remembered.is_some();
        let mut hidden = self.hidden_paths(is_isolated)?;
        if !is_isolated {
            if home.isolation()?.is_some() {
                // The log has not been set up yet.
                errln!(
                    "warning: ISOLATION HAS ENDED: this home's last worker isolated its units, and this one does not, so units can read \
                     its credentials and each other's files and secrets; to keep isolation, stop it and start it with --isolate and any --hide"
                );
            }
            home.keep_isolation(None)?;
            return Ok(None);
        }
        refuse_password_in_arguments()?;
        hidden.extend(remembered.into_iter().flatten());
        for file in credentials {
            hidden.push(std::path::absolute(file)?);
        }
        hidden.sort();
        hidden.dedup();
        let default_home = muster_client::default_home();
        let isolation = Isolation::new(root, hidden.iter().cloned().chain(default_home).collect())?;
        home.keep_isolation(Some(&hidden))?;
        Ok(Some(isolation))
    }
}

/// Any process can read another's command line. An invite has been taken off it by now.
fn refuse_password_in_arguments() -> Result<(), Refusal> {
    let has_password = |word: &str| {
        word.split_once("://")
            .is_some_and(|(_, rest)| rest.contains('@'))
    };
    if std::env::args_os().any(|word| has_password(&word.to_string_lossy())) {
        return Err(Refusal::bad_input(
            "isolated units could read the password in this worker's command line",
            "put the address into MUSTER_NATS, or into a file for `--nats @FILE`",
        ));
    }
    Ok(())
}
