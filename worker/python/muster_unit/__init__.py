"""What muster adds to each Python process of a unit.

It leads imports into the snapshot, listens to trackers once the script has imported them, and offers `muster.log`.

This module and `snapshot` run at every start of Python, so they import nothing that Python has not
already loaded. They also keep to the syntax of Python 3.6, which old systems still use for their own tools.
"""

import os
import sys

from muster_unit import snapshot

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType

# The modules of trackers and frameworks, each with the function of `trackers` that listens to it.
LISTENERS = {
    "wandb": "listen_to_wandb",
    "mlflow.tracking.fluent": "listen_to_mlflow_functions",
    "mlflow.tracking._tracking_service.client": "listen_to_mlflow_client",
    "transformers.trainer_callback": "listen_to_trainer",
    "lightning.pytorch.trainer.connectors.logger_connector.logger_connector": "listen_to_lightning",
    "pytorch_lightning.trainer.connectors.logger_connector.logger_connector": "listen_to_lightning",
    "tensorboard.summary.writer.event_file_writer": "listen_to_tensorboard",
    "tensorboardX.event_file_writer": "listen_to_tensorboardx",
}
INDUCTOR_FOLDERS = "torch._inductor.runtime.cache_dir_utils"


def after_import(module: "ModuleType") -> None:
    if module.__name__ == INDUCTOR_FOLDERS:
        share_compile_cache(module)
        return
    from muster_unit import report, trackers

    with report.warning_on_failure(module.__name__):
        getattr(trackers, LISTENERS[module.__name__])(module)


def share_compile_cache(module: "ModuleType") -> None:
    """PyTorch keeps precompiled headers in the temporary folder, whatever TORCHINDUCTOR_CACHE_DIR says."""
    shared = os.environ.get("MUSTER_COMPILE_CACHE")
    if shared and hasattr(module, "default_cache_dir"):
        vars(module)["default_cache_dir"] = lambda: shared


class ImportWatcher:
    """Calls `after_import` for some modules, once the script has imported them. It imports none itself."""

    def __init__(self, names: "set[str]") -> None:
        self.names = names

    def find_spec(
        self, name: str, path: "Sequence[str] | None", target: "ModuleType | None" = None
    ) -> "ModuleSpec | None":
        if name not in self.names:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec is not None:
                self.watch(spec)
                return spec
        return None

    def watch(self, spec: "ModuleSpec") -> None:
        loader = spec.loader
        # A plain folder called `wandb` can be imported too, but has no code.
        if loader is None or not hasattr(loader, "exec_module") or not hasattr(loader, "__dict__"):
            return
        execute = loader.exec_module

        def execute_and_listen(module: "ModuleType") -> None:
            vars(loader).pop("exec_module", None)
            execute(module)
            if module.__name__ == spec.name:
                after_import(module)

        vars(loader)["exec_module"] = execute_and_listen


class LogFinder:
    """Makes `import muster` give a module with only `log`. It is asked last, so an installed package wins."""

    @staticmethod
    def find_spec(
        name: str, path: "Sequence[str] | None", target: "ModuleType | None" = None
    ) -> "ModuleSpec | None":
        if name != "muster":
            return None
        from importlib.util import spec_from_file_location

        # The worker puts python/muster/_log.py there.
        return spec_from_file_location(name, os.path.join(os.path.dirname(__file__), "log.py"))


def start() -> None:
    """Safe to call twice: an environment that `setup` has made calls this too, from a .pth file."""
    snapshot.lead_imports_into_snapshot()
    if not any(isinstance(finder, ImportWatcher) for finder in sys.meta_path):
        is_listening = "MUSTER_METRICS_PIPE" in os.environ and sys.version_info >= (3, 7)
        sys.meta_path.insert(0, ImportWatcher({INDUCTOR_FOLDERS, *(LISTENERS if is_listening else ())}))
    if LogFinder not in sys.meta_path and sys.version_info >= (3, 7):
        sys.meta_path.append(LogFinder)
