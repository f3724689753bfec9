"""Hydra imports this at the start of every app, so the work is in `muster._hydra`, which is imported on use."""

from collections.abc import Sequence
from typing import Any

from hydra.core.config_store import ConfigStore
from hydra.core.utils import JobReturn, configure_log, setup_globals
from hydra.plugins.launcher import Launcher
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig, OmegaConf

# The arguments of `muster.Executor`. They are listed so that an override needs no `+`.
FIELDS = """
    python setup max_workers max_parallel max_gpus notify attention max_follow_ups
    type image env secrets nodes cpus memory gpus vram gpu_ids requires data priority preemptible locks group
    strict timeout retries grace reuse stop_early metrics summary capture outputs bulky checkpoint checkpoint_every
""".split()  # noqa: SIM905


class MusterLauncher(Launcher):
    def __init__(self, **fields: Any) -> None:
        self.fields = {
            name: OmegaConf.to_container(value, resolve=True) if OmegaConf.is_config(value) else value
            for name, value in fields.items()
        }

    def setup(self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig) -> None:
        from muster._hydra import Multirun

        self.multirun = Multirun(hydra_context, task_function, config, self.fields)

    def launch(self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int) -> Sequence[JobReturn]:
        setup_globals()
        settings = self.multirun.config.hydra
        configure_log(settings.hydra_logging, settings.verbose)
        return self.multirun.launch(job_overrides, initial_job_idx)


ConfigStore.instance().store(
    group="hydra/launcher",
    name="muster",
    node={
        "_target_": f"{__name__}.MusterLauncher",
        "name": "${hydra.job.name}",
        "code": ".",
        **dict.fromkeys(FIELDS),
    },
    provider="muster",
)
