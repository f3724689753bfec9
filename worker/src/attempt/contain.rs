//! Chooses the folders and the variables that the commands of an attempt have in a container.
//!
//! | Of the worker's machine | The unit's command | `setup` |
//! |---|---|---|
//! | its slot | writes | |
//! | its environment, its temporary folder, and its owner's caches, which are `$HOME` | writes | writes |
//! | its data sets, and muster's Python modules | reads | |

use std::fs;
use std::io;
use std::path::Path;

use muster_proto::plan::GpuIds;

use super::environment::path_text;
use super::{Attempt, python, setup, temporary};
use crate::container::{Container, Runtime, RuntimeKind};
use crate::keeper::Run;

impl Attempt<'_> {
    /// Returns a container of `image`, with what the unit's command and its `setup` have in common.
    pub(super) fn new_container(&self, runtime: Runtime, image: String) -> io::Result<Container> {
        let shared_memory_mib = match self.grant.spec.ask.memory_mib {
            0 => self.worker.config.memory_mib,
            limit => limit,
        };
        let mut container = Container {
            runtime,
            image,
            id: getrandom::u64().map_err(io::Error::other)?,
            mounts: Vec::new(),
            gpus: self.grant.gpus.clone(),
            shared_memory_mib,
            continued_paths: Default::default(),
        };
        container.mount(setup::open_caches(&self.worker, self.grant)?, false);
        Ok(container)
    }

    /// Has `run` start in the attempt's container, if it has one. A container inherits no variables, so those that
    /// it must have are set here.
    pub(super) fn enter_container(&self, run: &mut Run) {
        let Some(container) = &self.container else {
            return;
        };
        let inherited = ["USER", "LOGNAME"].into_iter();
        for name in inherited.chain(self.grant.spec.secrets.iter().map(String::as_str)) {
            if let Some(value) = run.get(name) {
                run.set(name, value);
            }
        }
        run.shell = None;
        run.container = Some(container.clone());
        // The image knows neither a name nor a home of the worker's user.
        run.set_default("USER", "muster");
        let caches = setup::caches_folder(&self.worker, self.grant);
        run.set("HOME", path_text(&caches));
        temporary::keep_caches_shared(run, &caches);
    }

    /// Gives the unit's command its folders, if it runs in a container. `environment` holds what `setup` has built.
    pub(super) fn contain_command(
        &self,
        run: &mut Run,
        environment: Option<&Path>,
    ) -> io::Result<()> {
        let Some(container) = &mut run.container else {
            return Ok(());
        };
        let writable = [Some(&*self.folder), environment, self.users_folder()];
        for folder in writable.into_iter().flatten() {
            container.mount(folder.to_owned(), false);
        }
        container.mount(self.worker.home.folder.join(python::FOLDER), true);
        for name in &self.grant.spec.ask.data {
            container.mount(fs::read_link(self.exchange("data").join(name))?, true);
        }
        // Podman and Docker show only the granted GPUs, which are then numbered from 0.
        let is_renumbered = container.runtime.kind != RuntimeKind::Apptainer;
        if is_renumbered && self.grant.spec.gpu_ids == GpuIds::Index {
            let indexes: Vec<String> = (0..container.gpus.len()).map(|it| it.to_string()).collect();
            run.set("CUDA_VISIBLE_DEVICES", indexes.join(","));
        }
        mount_temporary_folder(run)
    }

    /// Gives the `setup` that builds `environment` its folders, if it runs in a container.
    pub(super) fn contain_setup(&mut self, run: &mut Run, environment: &Path) -> io::Result<()> {
        let Some(container) = &mut run.container else {
            return Ok(());
        };
        container.mount(environment.to_owned(), false);
        // Its name must differ from that of the command's container, which the runtime may start before it has removed this.
        container.id = !container.id;
        // No hard link leads from one mount to another.
        run.set_default("UV_LINK_MODE", "copy");
        self.give_temporary_folder(run);
        mount_temporary_folder(run)
    }
}

fn mount_temporary_folder(run: &mut Run) -> io::Result<()> {
    if let (Some(container), Some(link)) = (&mut run.container, &run.temporary_folder) {
        container.mount(fs::read_link(link)?, false);
    }
    Ok(())
}
