"""Plans, their results, and `muster.log`."""

import math
import pathlib
import subprocess
import sys

import muster
import pytest
from support import PACKAGE, cli, write

TRAIN = """
    import sys, muster

    lr = float(sys.argv[1])
    for step in (10, 20):
        muster.log({"val acc": {"top1": 0.5}, "text": "ignored"}, loss=lr / step, step=step)
    muster.log(grad=float("inf"))
    print("trained")
    open("model.txt", "w").write(sys.argv[1])
"""


@pytest.mark.parametrize("capture", [True, False])
def test_a_plan_gives_results_curves_logs_and_files_with_no_package_on_the_worker(capture, bare_python):
    write("train.py", TRAIN)
    matrix = {"lr": (1.0, 2.0), "version": ["3.10"], "label": ["007"], "state": [True]}
    unit = {"id": "train", "matrix": matrix, "run": [bare_python, "train.py", "{{lr}}"], "capture": capture}
    job = muster.submit({"units": [unit]}, name="rates 😀")
    assert job.wait()["state"] == "done"
    assert job == muster.job("last") == muster.job(job.id)
    assert job.status()["name"] == "rates 😀"
    assert job.results() == cli("results", job.id)
    assert [row["unit"] for row in job.results(sort="loss", desc=True)] == ["train.1", "train.0"]

    row = job.dataframe().loc["train.1"]
    assert (row["lr"], row["label"], row["param:state"], row["state"]) == (2.0, "007", True, "done")
    assert (row["loss"], row["val acc.top1"], row["grad"]) == (0.1, 0.5, math.inf)
    curves = job.curves().dropna(subset="loss")
    assert curves[["lr", "step", "loss"]].to_numpy().tolist() == [
        [1, 10, 0.1],
        [1, 20, 0.05],
        [2, 10, 0.2],
        [2, 20, 0.1],
    ]
    assert curves["param:state"].all()
    assert (
        job.logs("train") == f"==> train.0 <==\n{job.logs('train.0')}\n==> train.1 <==\n{job.logs('train.1')}"
    )
    assert (job.logs("train.0") == "trained\n") == capture
    assert [path.read_text() for path in job.get(to="out")] == ["1.0", "2.0"]


def test_a_plan_file_can_be_waited_for_cancelled_and_retried(gate):
    write("plans/plan.yaml", f"units: [{{id: a, run: 'until [ -e {gate.path} ]; do sleep 0.02; done'}}]")
    job = muster.submit(pathlib.Path("plans/plan.yaml"))
    with pytest.raises(TimeoutError):
        job.wait(timeout=0.05)
    assert list(job.dataframe().index) == ["a"] and job.curves().empty
    assert job.cancel() == 1
    assert job.wait()["state"] == "cancelled"
    assert job.dataframe()["state"].to_dict() == {"a": "cancelled"}
    with pytest.raises(muster.MusterError, match="not made by an Executor"):
        job.values()
    gate.open()
    assert job.retry() == 1
    assert job.wait()["state"] == "done"


def test_a_refusal_has_the_message_the_remedy_and_the_code_of_the_command():
    with pytest.raises(muster.MusterError, match="retries") as raised:
        muster.submit({"units": [{"id": "a", "run": "true", "retrys": 1}]})
    assert raised.value.code == "bad_input"
    with pytest.raises(muster.MusterError) as raised:
        muster.job("j99999")
    assert raised.value.code == "not_found"


def test_log_outside_a_unit_prints_nothing_and_loads_nothing_heavy(tmp_path):
    script = "import sys, muster; muster.log(loss=1, step=2); print('cloudpickle' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], cwd=PACKAGE, text=True) == "False\n"


def test_the_binary_of_the_wheel_is_found_with_no_path(tmp_path, bare_python):
    packages = tmp_path / "prefix/lib/python/site-packages"
    write(packages / "muster_pool-1.0.dist-info/METADATA", "Name: muster-pool\nVersion: 1.0\n")
    write(packages / "muster_pool-1.0.dist-info/RECORD", "../../../bin/muster,,\n")
    write(tmp_path / "prefix/bin/muster", "")
    (tmp_path / "prefix/bin/muster").chmod(0o755)
    script = "from muster import _command; print(_command.binary())"
    env = {"PYTHONPATH": f"{PACKAGE}:{packages}", "PATH": ""}
    found = subprocess.check_output([bare_python, "-c", script], env=env, text=True)
    assert found.strip() == str(tmp_path / "prefix/bin/muster")


def test_refusals_speak_of_what_the_caller_wrote():
    with pytest.raises(muster.MusterError, match="^in the plan: unknown field `run`"):
        muster.submit({"run": "true"})
    with pytest.raises(TypeError, match="takes no `search`"):
        muster.Executor(search={"metric": "loss"})
    write("sweep.yaml", "command: ['true']\nmethod: random\nparameters: {n: {min: 1, max: 99}}")
    with pytest.raises(muster.MusterError, match="pass count=20"):
        muster.submit("sweep.yaml")
    assert muster.submit("sweep.yaml", count=2).wait()["counts"]["done"] == 2


@pytest.mark.parametrize("is_in_unit", [True, False])
def test_log_refuses_a_name_and_a_value_inside_a_unit_and_outside(is_in_unit, monkeypatch):
    if is_in_unit:
        monkeypatch.setenv("MUSTER_UNIT", "train")
    with pytest.raises(TypeError, match=r"write muster.log\(loss=0.31\)"):
        muster.log("loss", 1)
