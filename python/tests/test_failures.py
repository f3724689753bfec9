"""Whatever ends a call, its future says what happened."""

import os
import pickle
import signal
import threading

import muster
import pytest
from muster import _calls
from support import states, write


class Diverged(Exception):
    """Pickle cannot rebuild it: its constructor takes other arguments than `args`, and it holds a lock."""

    def __init__(self, step, loss):
        super().__init__(f"loss {loss} at step {step}")
        self.step = step
        self.lock = threading.Lock()


class Reworded(Exception):
    def __init__(self, name):
        super().__init__(f"no layer {name}")


def fail(kind, *args):
    raise kind(*args)


def test_an_exception_comes_back_as_itself_with_the_remote_traceback():
    with muster.Executor() as pool:
        plain = pool.submit(lambda: open("missing.txt").close())
        awkward = pool.submit(fail, Diverged, 7, 1e9)
        reworded = pool.submit(fail, Reworded, "fc")
    with pytest.raises(FileNotFoundError) as raised:
        plain.result()
    assert raised.value.filename == "missing.txt"
    assert isinstance(raised.value.__cause__, muster.RemoteTraceback)
    error = awkward.exception()
    assert (type(error), str(error), error.step) == (Diverged, "loss 1000000000.0 at step 7", 7)
    assert awkward.unit in str(error.__cause__) and "raise kind(*args)" in str(error.__cause__)
    assert str(reworded.exception()) == "no layer fc"
    assert states(pool.job) == ["failed"] * 3
    assert "FileNotFoundError" in pool.job.logs(plain.unit)


def test_what_cannot_be_sent_back_is_named():
    def raise_from_new_module():
        write("only_on_worker.py", "class Odd(Exception): pass")
        raise __import__("only_on_worker").Odd("strange")

    with muster.Executor() as pool:
        unknown = pool.submit(raise_from_new_module)
        unpicklable = pool.submit(lambda: threading.Lock())
    with pytest.raises(muster.RemoteError, match="only_on_worker.Odd: strange"):
        unknown.result()
    with pytest.raises(pickle.PicklingError, match="return value cannot be sent back"):
        unpicklable.result()


def test_a_call_that_is_killed_exits_or_runs_out_of_time_fails_with_the_reason(gate):
    def die():
        print("last words")
        os.kill(os.getpid(), signal.SIGKILL)

    with muster.Executor() as pool, muster.Executor(timeout="100ms") as hasty:
        killed, exited, late = pool.submit(die), pool.submit(os._exit, 0), hasty.submit(gate)
    with pytest.raises(muster.UnitFailed, match=r"(?s)(KILL|signal 9).*last words"):
        killed.result()
    with pytest.raises(muster.UnitFailed, match="without returning a value"):
        exited.result()
    with pytest.raises(muster.UnitFailed, match="time"):
        late.result()


def test_another_version_of_python_is_refused_with_both_versions(monkeypatch):
    monkeypatch.setattr(_calls, "own_python", lambda: "CPython 3.2")
    with muster.Executor() as pool, pytest.raises(muster.UnitFailed) as raised:
        pool.submit(abs, 1).result()
    assert "made in CPython 3.2, but" in str(raised.value) and "python=" in str(raised.value)


@pytest.mark.slow
def test_a_real_python_of_another_version_is_refused():
    with muster.Executor(python=os.environ["OTHER_PYTHON"]) as pool:
        error = pool.submit(lambda: 1).exception()
    assert "only on the same version" in str(error)


def test_a_pool_that_is_not_there_and_a_missing_binary_are_refused(monkeypatch, tmp_path):
    monkeypatch.setenv("MUSTER_SERVER", "ftp://127.0.0.1")
    with pytest.raises(muster.MusterError, match="is not an http"):
        muster.Executor()
    monkeypatch.setenv("MUSTER_BINARY", str(tmp_path / "absent"))
    with pytest.raises(muster.MusterError, match="cannot find the command"):
        muster.job()
