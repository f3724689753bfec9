"""`hydra/launcher=muster`, with real sweepers."""

import pathlib
import sys

import muster
import pytest
from support import run_python, write

APP = """
    import logging, pathlib, hydra, muster
    from hydra.core.hydra_config import HydraConfig
    from omegaconf import OmegaConf

    OmegaConf.register_new_resolver("twice", lambda value: 2 * value)

    @hydra.main(config_path="conf", config_name="config", version_base=None)
    def main(config):
        logging.getLogger("app").info("training %s", config.model.name)
        if config.x < 0:
            raise ValueError("x is negative")
        label = pathlib.Path(hydra.utils.to_absolute_path("label.txt")).read_text()
        output = pathlib.Path(HydraConfig.get().runtime.output_dir)
        (output / "model.txt").write_text(f"{label} {config.doubled}")
        muster.log(loss=config.x)
        return (config.x - 2) ** 2

    main()
"""


@pytest.fixture(autouse=True)
def app(project):
    write("app.py", APP)
    write("label.txt", "label")
    write("conf/config.yaml", "defaults: [_self_, model: small]\nx: 0.0\ndoubled: ${twice:${x}}")
    write("conf/model/small.yaml", "name: small")
    write("conf/model/large.yaml", "name: large")


def multirun(*overrides, code=0):
    return run_python(
        "app.py", "--multirun", "hydra/launcher=muster", "hydra.sweep.dir=out", *overrides, code=code
    )


def test_the_basic_sweeper_runs_each_job_as_a_unit_and_a_failure_fails_the_multirun():
    printed = multirun(
        "x=3,-1", "model=large", "hydra.launcher.cpus=2", "hydra.launcher.max_workers=1", code=1
    )
    assert "Error executing job with overrides: ['x=-1', 'model=large']" in printed
    assert "x is negative" in printed
    assert pathlib.Path("out/0/model.txt").read_text() == "label 6"
    assert "training large" in pathlib.Path("out/1/app.log").read_text()
    assert "x: 3" in pathlib.Path("out/0/.hydra/config.yaml").read_text()
    job = muster.job("last")
    assert job.status()["name"] == "app"
    assert [(row["params"], row["metrics"], row["state"]) for row in job.results()] == [
        ({"x": "3", "model": "large"}, {"loss": 3, "result": 1}, "done"),
        ({"x": "-1", "model": "large"}, {}, "failed"),
    ]


def test_the_optuna_sweeper_runs_its_batches_in_one_job_on_workers_without_the_plugins(tmp_path):
    # This Python fails on the import of any plugin that the launching process has.
    write(tmp_path / "hidden/hydra_plugins/__init__.py", "")
    printed = multirun(
        "hydra/sweeper=optuna",
        "hydra.sweeper.n_trials=3",
        "hydra.sweeper.n_jobs=2",
        f"hydra.launcher.python=[env,PYTHONPATH\\={tmp_path}/hidden,{sys.executable}]",
        "x=interval(0,4)",
    )
    results = [row["metrics"]["result"] for row in muster.job("last").results()]
    assert len(results) == 3
    assert f"Best value: {min(results)}" in printed
    assert len(list(pathlib.Path("out").glob("*/model.txt"))) == 3
