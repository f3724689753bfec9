"""A listener for each tracker and framework.

A listener sees the arguments of a call, and then lets the call go on unchanged. So the user's own
tracker gets all that it would get without muster.
"""

from __future__ import annotations

import atexit
import fnmatch
import functools
import os
import threading
from collections.abc import Mapping
from typing import Any, Callable

from muster_unit import report


def before(owner: Any, name: str, tracker: str, listener: Callable[..., None]) -> None:
    """Has `listener` called with the arguments of each call of the function `name` of `owner`."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def listened(*args: Any, **kwargs: Any) -> Any:
        with report.warning_on_failure(tracker):
            listener(*args, **kwargs)
        return original(*args, **kwargs)

    setattr(owner, name, listened)


def after(owner: Any, name: str, tracker: str, listener: Callable[..., None]) -> None:
    """Has `listener` called with the result of each call, followed by the call's positional arguments."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def listened(*args: Any, **kwargs: Any) -> Any:
        result = original(*args, **kwargs)
        with report.warning_on_failure(tracker):
            listener(result, *args)
        return result

    setattr(owner, name, listened)


# A script that gives `wandb.log` no step often logs its own beside the metrics, under one of these names.
STEP_NAMES = ("step", "global_step", "iter", "iteration", "train/global_step", "trainer/global_step")


class WandbRun:
    """What muster remembers of a script's current W&B run."""

    def __init__(self) -> None:
        # W&B's own step, once the script has given one. Until then the keeper counts the calls.
        self.step: int | None = None
        # From define_metric: by a metric's name or glob, its summaries and the metric that is its x-axis.
        self.summaries: dict[str, list[str]] = {}
        self.axes: dict[str, str] = {}
        self.announced: set[str] = set()
        self.newest: dict[str, float] = {}

    def define_metric(
        self,
        name: str,
        step_metric: Any = None,
        step_sync: Any = None,
        hidden: Any = None,
        summary: str | None = None,
        *_: Any,
        **__: Any,
    ) -> None:
        if step_metric is not None:
            self.axes[name] = getattr(step_metric, "name", step_metric)
        if summary:
            wanted = [word.strip().lower() for word in summary.split(",")]
            self.summaries[name] = [word for word in wanted if word in ("last", "min", "max", "mean")]
            self.announced.clear()
            self.announce_summaries(self.newest)

    def announce_summaries(self, names: Mapping[str, float]) -> None:
        for name in names.keys() - self.announced:
            self.announced.add(name)
            for aggregate in defined_for(name, self.summaries) or []:
                report.send([{"summary": {"name": name, "aggregate": aggregate}}])

    def log(self, data: Any = None, step: Any = None, commit: bool | None = None, *_: Any, **__: Any) -> None:
        if not isinstance(data, Mapping):
            return
        values = report.numbers(data)
        self.newest.update(values)
        if step is not None:
            self.step = report.whole_step(step)
        by_step: dict[float | None, dict[str, float]] = {}
        for name, value in values.items():
            by_step.setdefault(self.step_of(name, values), {})[name] = value
        for own_step, points in by_step.items():
            report.points("wandb", points, own_step)
        self.announce_summaries(values)
        moves_on = step is None if commit is None else commit
        if moves_on and self.step is not None:
            self.step += 1

    def step_of(self, name: str, logged_with: Mapping[str, float]) -> float | None:
        on_axis = self.newest.get(defined_for(name, self.axes) or "")
        candidates = [on_axis, self.step, *(logged_with.get(key) for key in STEP_NAMES)]
        return next((step for step in candidates if step is not None and float(step).is_integer()), None)


def defined_for(name: str, definitions: Mapping[str, Any]) -> Any:
    """A metric's own definition, or else that of the newest glob which matches its name."""
    if name in definitions:
        return definitions[name]
    matching = [value for glob, value in definitions.items() if fnmatch.fnmatchcase(name, glob)]
    return matching[-1] if matching else None


def listen_to_wandb(wandb: Any) -> None:
    def state(run: Any) -> WandbRun:
        return runs.setdefault(id(run), WandbRun())

    def hear_summary(run: Any, record: Any) -> None:
        stated = {".".join(map(str, item.key)): item.value for item in record.update}
        report.results("wandb", report.numbers(stated))

    def hear_init(run: Any, *_: Any) -> None:
        if not run.disabled:
            return
        # A disabled run has methods of its own that do nothing, and a plain dictionary as its summary.
        for name in ("log", "define_metric"):
            before(run, name, "wandb", getattr(state(run), name))
            setattr(wandb, name, getattr(run, name))
        atexit.register(hear_disabled_summary, run.summary)

    def hear_disabled_summary(summary: Any) -> None:
        with report.warning_on_failure("wandb"):
            report.results("wandb", report.numbers(summary))

    # A module of the user's own may have this name.
    if not hasattr(wandb, "sdk"):
        return
    runs: dict[int, WandbRun] = {}
    run_class = wandb.sdk.wandb_run.Run
    before(run_class, "log", "wandb", lambda run, *args, **kwargs: state(run).log(*args, **kwargs))
    before(
        run_class,
        "define_metric",
        "wandb",
        lambda run, *args, **kwargs: state(run).define_metric(*args, **kwargs),
    )
    # A later run may get the same id() as one that has ended.
    before(run_class, "__init__", "wandb", lambda run, *_, **__: runs.__setitem__(id(run), WandbRun()))
    before(run_class, "_summary_update_callback", "wandb", hear_summary)
    after(wandb, "init", "wandb", hear_init)


def listen_to_trainer(callbacks: Any) -> None:
    def hear(handler: Any, args: Any, state: Any, control: Any, logs: Any = None, **more: Any) -> None:
        report.points("trainer", report.numbers(logs or more.get("metrics") or {}), state.global_step)

    for event in ("on_log", "on_predict"):
        before(callbacks.CallbackHandler, event, "transformers", hear)


def listen_to_lightning(module: Any) -> None:
    reported: set[str] = set()

    def send(connector: Any, values: dict[str, float], step: Any) -> None:
        # Lightning gives its own loggers this step.
        batches = connector.trainer.fit_loop.epoch_loop._batches_that_stepped
        reported.update(values)
        report.points("lightning", values, values.pop("step", batches) if step is None else step)

    def hear(connector: Any, metrics: Any, step: Any = None) -> None:
        if metrics and not connector.trainer.sanity_checking:
            send(connector, report.numbers(metrics), step)

    def hear_the_rest(connector: Any) -> None:
        """Loggers get nothing from a run shorter than log_every_n_steps, nor with `logger=False`."""
        rest = {name: value for name, value in connector._callback_metrics.items() if name not in reported}
        send(connector, report.numbers(rest), None)

    connector_class = getattr(module, "_LoggerConnector", None) or module.LoggerConnector
    before(connector_class, "log_metrics", "lightning", hear)
    before(connector_class, "teardown", "lightning", hear_the_rest)


# MLflow's functions call its client, and each value must be reported by only one of them.
mlflow_call = threading.local()


def listen_to_mlflow_functions(fluent: Any) -> None:
    """Only here can a step of 0 be told from no step."""

    def hear_one(key: str, value: Any, step: Any = None, *_: Any, **__: Any) -> None:
        hear_many({key: value}, step)

    def hear_many(metrics: Any, step: Any = None, *_: Any, **__: Any) -> None:
        report.points("mlflow", report.numbers(metrics), step)

    def hide_from_client_listener(name: str) -> None:
        original = getattr(fluent, name)

        @functools.wraps(original)
        def hidden(*args: Any, **kwargs: Any) -> Any:
            mlflow_call.is_reported = True
            try:
                return original(*args, **kwargs)
            finally:
                mlflow_call.is_reported = False

        setattr(fluent, name, hidden)

    before(fluent, "log_metric", "mlflow", hear_one)
    before(fluent, "log_metrics", "mlflow", hear_many)
    hide_from_client_listener("log_metric")
    hide_from_client_listener("log_metrics")


def listen_to_mlflow_client(module: Any) -> None:
    """Autologging and the loggers of frameworks use the client directly."""

    def hear_one(
        client: Any,
        run_id: str,
        key: str,
        value: Any,
        timestamp: Any = None,
        step: Any = None,
        *_: Any,
        **__: Any,
    ) -> None:
        # MLflow's own readings of the machine say nothing about the model.
        if not getattr(mlflow_call, "is_reported", False) and not key.startswith("system/"):
            report.points("mlflow", report.numbers({key: value}), step)

    def hear_batch(client: Any, run_id: str, metrics: Any = (), *_: Any, **__: Any) -> None:
        # An iterator would be used up before MLflow sees it.
        for metric in metrics if isinstance(metrics, (list, tuple)) else ():
            hear_one(client, run_id, metric.key, metric.value, step=metric.step)

    before(module.TrackingServiceClient, "log_metric", "mlflow", hear_one)
    before(module.TrackingServiceClient, "log_batch", "mlflow", hear_batch)


def announce_event_file(_: None, writer: Any, *__: Any) -> None:
    """The keeper reads event files itself, but it searches only the unit's own folders, and knows no ranks."""
    report.send([{"event_file": {"path": os.path.realpath(writer._file_name), "rank": report.rank()}}])


def listen_to_tensorboard(module: Any) -> None:
    after(module.EventFileWriter, "__init__", "tensorboard", announce_event_file)


def listen_to_tensorboardx(module: Any) -> None:
    after(module.EventsWriter, "__init__", "tensorboardX", announce_event_file)
