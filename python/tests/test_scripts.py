"""Scripts and notebooks, also those that are interrupted or die."""

import os
import signal
import sys

import muster
import pytest
from jupyter_client.manager import KernelManager
from support import PACKAGE, ROOT, run_python, start_python, states, write

WAITING_SCRIPT = """
    import os, sys, time, muster

    def train(lr):
        while not os.path.exists(GATE):
            time.sleep(0.02)
        return lr * 2

    GATE = sys.argv[1]
    with muster.Executor(max_workers=1) as pool:
        values = pool.map(train, [1, 2])
        print(pool.job.id, flush=True)
        list(values)
"""


def test_a_script_gets_instances_of_its_own_classes_back():
    write("helper.py", "OFFSET = 10")
    write(
        "main.py",
        """
        import dataclasses, helper, muster

        @dataclasses.dataclass
        class Score:
            value: int

        def train(x):
            return Score(x + helper.OFFSET)

        with muster.Executor() as pool:
            assert list(pool.map(train, [1])) == [Score(11)]
        """,
    )
    assert run_python("main.py") == ""


def test_after_ctrl_c_the_job_goes_on_and_its_values_can_be_fetched(gate):
    write("main.py", WAITING_SCRIPT)
    with start_python("main.py", str(gate.path)) as script:
        job = muster.job(script.stdout.readline().strip())
        script.send_signal(signal.SIGINT)
        printed = script.communicate()[0]
    assert "KeyboardInterrupt" in printed and printed.count(f"{job.id} goes on") == 1
    gate.open()
    assert job.values() == [2, 4]


def test_a_script_that_ends_leaves_its_job_running(gate):
    write("main.py", "import muster\nvalues = muster.Executor(1).map(abs, [-1, -2, -3])\nnext(values)")
    run_python("main.py")
    assert muster.job("last").values() == [1, 2, 3]


def test_a_notebook_runs_its_functions_and_its_job_outlives_it(gate, tmp_path, monkeypatch):
    for name in ("IPYTHONDIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR"):
        monkeypatch.setenv(name, str(tmp_path / "jupyter"))
    kernel = KernelManager(transport="ipc", ip=str(tmp_path / "k"))
    kernel.start_kernel(env={**os.environ, "PYTHONPATH": str(PACKAGE)})
    client = kernel.client()
    try:
        client.start_channels()
        client.wait_for_ready()
        cells = [
            "import os, time, muster\nBASE = 100",
            f"def is_open(): return os.path.exists({str(gate.path)!r})",
            "def train(x):\n    while x and not is_open(): time.sleep(0.02)\n    return BASE + x",
            "pool = muster.Executor()\nassert pool.submit(train, 0).result() == 100",
            "values = pool.map(train, [1, 2])",
        ]
        for cell in cells:
            reply = client.execute_interactive(cell)["content"]
            assert reply["status"] == "ok", reply
    finally:
        client.stop_channels()
        kernel.shutdown_kernel(now=True)
    job = muster.job("last")
    assert "done" not in states(job)[1:]
    gate.open()
    assert job.values() == [100, 101, 102]


@pytest.mark.slow
@pytest.mark.parametrize(
    "example, words", [("optuna_study.py", "best:"), ("analysis.py", "best learning rate")]
)
def test_the_examples_run(example, words, project, monkeypatch):
    monkeypatch.setenv("PATH", os.path.dirname(sys.executable) + os.pathsep + os.environ["PATH"])
    monkeypatch.chdir(ROOT / "examples/python")
    assert words in run_python(example)
