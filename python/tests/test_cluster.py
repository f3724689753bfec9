"""Calls on a separate worker, whose Python has neither this package nor cloudpickle."""

import importlib.metadata
import os
import shutil
import sys

import muster
import pytest
from support import cli, wait_until, write


def test_a_bare_worker_runs_calls_through_a_restart_of_the_coordinator(cluster, project, gate, tmp_path):
    write("lab_tools/__init__.py", "def double(x): return 2 * x")
    write(tmp_path / "elsewhere/not_in_snapshot.py", "def one(): return 1")
    sys.path.append(str(tmp_path / "elsewhere"))
    import lab_tools
    import not_in_snapshot

    def train(x):
        gate()
        muster.log(loss=0.25)
        installed = [package.name for package in importlib.metadata.distributions()]
        return lab_tools.double(x), os.environ["MUSTER_WORKER"], installed

    with muster.Executor() as pool:
        before = pool.submit(train, 1)
        shutil.rmtree(project / "lab_tools")
        wait_until(before.running)
        cluster.coordinator.kill()
        cluster.coordinator.wait()
        gate.open()
        cluster.start_coordinator()
        after = pool.submit(train, 2)
        missing = pool.submit(not_in_snapshot.one)
    assert [before.result(), after.result()] == [(2, "far", []), (4, "far", [])]
    assert [(row["attempts"], row["metrics"]) for row in pool.job.units()[:2]] == [(1, {"loss": 0.25})] * 2
    with pytest.raises(ModuleNotFoundError) as raised:
        missing.result()
    assert "Put the module in the snapshot" in str(raised.value.__cause__)
    assert cli("verify")["ok"]


def test_setup_makes_the_python_that_calls_run_in():
    setup = {"run": [sys.executable, "-c", "import os, venv; venv.create(os.environ['MUSTER_ENV'])"]}
    with muster.Executor(setup=setup) as pool:
        prefix, environment = pool.submit(lambda: (sys.prefix, os.environ["MUSTER_ENV"])).result()
    assert prefix == environment
