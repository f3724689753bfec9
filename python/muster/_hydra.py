"""Runs the jobs of a Hydra multirun through an `Executor`. The plugin in `hydra_plugins` leads here.

Each job's configuration is composed in the launching process. This module travels with the calls, so a worker
needs Hydra, but no launcher and no sweeper.
"""

from __future__ import annotations

import copy
import dataclasses
import logging
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.singleton import Singleton
from hydra.core.utils import JobReturn, JobRuntime, JobStatus, filter_overrides, run_job, setup_globals
from hydra.types import HydraContext, TaskFunction
from hydra.version import VersionBase
from omegaconf import DictConfig, OmegaConf, flag_override, open_dict
from omegaconf.basecontainer import BaseContainer

import muster
from muster import _calls

if TYPE_CHECKING:
    from muster import Future

# The folder of `$MUSTER_OUT` that stands for `hydra.sweep.dir` in a unit.
OUTPUT = "multirun"

logger = logging.getLogger("muster.hydra")


@dataclasses.dataclass
class Task:
    """The app's function, with the state of Hydra and OmegaConf that the app has set up."""

    function: TaskFunction
    context: HydraContext
    singletons: dict[type, Any]
    resolvers: dict[str, Any]

    def __call__(self, config: DictConfig) -> object:
        """Runs one job, inside its unit."""
        Singleton._instances.update(self.singletons)
        BaseContainer._resolvers.update(self.resolvers)
        setup_globals()
        with flag_override(config, "readonly", False), flag_override(config.hydra, "readonly", False):
            config.hydra.runtime.cwd = os.getcwd()
            config.hydra.sweep.dir = os.path.join(os.environ["MUSTER_OUT"], OUTPUT)
        ended = run_job(self.function, config, "hydra.sweep.dir", "hydra.sweep.subdir", self.context)
        # This raises if the job did, which fails the unit.
        return ended.return_value


class Multirun:
    """One multirun, which is one job of the pool however many batches its sweeper launches."""

    def __init__(
        self, context: HydraContext, function: TaskFunction, config: DictConfig, fields: Mapping[str, Any]
    ) -> None:
        self.loader = context.config_loader
        kinds = (ConfigStore, GlobalHydra, JobRuntime, VersionBase)
        singletons: dict[type, Any] = {kind: kind() for kind in kinds}
        # The config loader refers to the store too, so it is replaced wherever it stands.
        store = ConfigStore.instance()
        context, singletons = copy.deepcopy((context, singletons), {id(store): without_plugins(store)})
        self.task = Task(function, context, singletons, BaseContainer._resolvers)
        self.config = config
        self.executor = muster.Executor(**fields)

    def launch(self, batch: Sequence[Sequence[str]], first_number: int) -> list[JobReturn]:
        sweep_folder = Path(str(self.config.hydra.sweep.dir)).absolute()
        sweep_folder.mkdir(parents=True, exist_ok=True)
        configs = [self.compose(overrides, number) for number, overrides in enumerate(batch, first_number)]
        calls = [
            _calls.Call((config,), {}, parameters(overrides)) for config, overrides in zip(configs, batch)
        ]
        futures = self.executor._submit_calls(self.task, calls, name="run")
        logger.info("Launching %d jobs on the pool, in %s", len(batch), self.executor.job.id)
        for number, (future, overrides) in enumerate(zip(futures, batch), first_number):
            logger.info("\t#%d (%s) : %s", number, future.unit, " ".join(filter_overrides(overrides)))
        return [self.collect(future, config, sweep_folder) for future, config in zip(futures, configs)]

    def compose(self, overrides: Sequence[str], number: int) -> DictConfig:
        config = self.loader.load_sweep_config(self.config, list(overrides))
        with open_dict(config.hydra):
            config.hydra.job.id = number
            config.hydra.job.num = number
            # These nodes refer to classes of the plugins, which a worker may lack.
            for plugin in ("launcher", "sweeper"):
                settings = OmegaConf.to_container(config.hydra[plugin], enum_to_str=True)
                del config.hydra[plugin]
                config.hydra[plugin] = settings
        return config

    def collect(self, future: Future[object], config: DictConfig, sweep_folder: Path) -> JobReturn:
        """Waits for one job, and brings its output folder to where Hydra would have made it."""
        task_config = copy.deepcopy(config)
        with flag_override(task_config, ["struct", "readonly"], False):
            del task_config["hydra"]
        ended = JobReturn(
            overrides=list(config.hydra.overrides.task),
            cfg=task_config,
            hydra_cfg=OmegaConf.masked_copy(config, "hydra"),
            working_dir=os.getcwd(),
            task_name=config.hydra.job.name,
        )
        error = future.exception()
        ended.status = JobStatus.COMPLETED if error is None else JobStatus.FAILED
        ended.return_value = future.result() if error is None else error
        try:
            requests = self.executor._watcher.requests
            requests.ask(
                "fetch", job=self.executor.job.id, unit=future.unit, folder=OUTPUT, to=str(sweep_folder)
            )
        except muster.MusterError as refusal:
            logger.warning("The output folder of %s was not fetched: %s", future.unit, refusal)
        return ended


def without_plugins(store: ConfigStore) -> ConfigStore:
    """A copy of the store that lacks the settings of launchers and sweepers, whose classes a worker may lack."""
    own = dict(store.repo["hydra"])
    for group in ("launcher", "sweeper"):
        own[group] = {"basic.yaml": own[group]["basic.yaml"]}
    reduced = copy.copy(store)
    reduced.repo = {**store.repo, "hydra": own}
    return reduced


def parameters(overrides: Sequence[str]) -> dict[str, str]:
    pairs = (override.partition("=") for override in filter_overrides(overrides))
    return _calls.parameters({key.lstrip("+").replace("/", "."): value for key, _, value in pairs})
