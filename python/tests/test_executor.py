"""The executor keeps the contract of concurrent.futures."""

import argparse
import asyncio
import concurrent.futures
import datetime
import functools
import hashlib
import os
import subprocess
import threading

import muster
import pytest
from support import BINARY, ROOT, cli, events, states, wait_until, write


def scale(value, factor=1):
    return value * factor


def test_calls_are_units_of_one_job_with_their_arguments_and_values_in_its_results():
    with muster.Executor(name="scaling") as pool:
        assert isinstance(pool, concurrent.futures.Executor)
        mapped = pool.map(functools.partial(scale, factor=2), [1, 2])
        single = pool.submit(scale, "range(3) {{x}} $HOME", factor=1)
        scores = pool.submit(lambda config: {"loss": 0.5, "model": b""}, {"sample": 3, "data": [1]})
        assert list(mapped) == [2, 4]
    assert single.done() and single.result() == "range(3) {{x}} $HOME"
    assert scores.result() == {"loss": 0.5, "model": b""}
    assert pool.job.status()["name"] == "scaling"
    assert [(row["params"], row["metrics"]) for row in pool.job.results()] == [
        ({"factor": "2", "value": "1"}, {"result": 2}),
        ({"factor": "2", "value": "2"}, {"result": 4}),
        ({"factor": "1", "value": "range(3) {{x}} $HOME"}, {}),
        ({"sample": "3"}, {"loss": 0.5}),
    ]
    with pytest.raises(RuntimeError, match="after shutdown"):
        pool.submit(scale, 1)


def test_wait_as_completed_callbacks_and_asyncio_see_each_call_end(gate):
    async def awaited(pool):
        return await asyncio.get_running_loop().run_in_executor(pool, scale, 5)

    with muster.Executor() as pool:
        slow, fast = pool.submit(gate, "slow"), pool.submit(scale, "fast")
        called = []
        slow.add_done_callback(called.append)
        done, waiting = concurrent.futures.wait([slow, fast], return_when="FIRST_COMPLETED")
        assert (done, waiting) == ({fast}, {slow})
        with pytest.raises(concurrent.futures.TimeoutError):
            slow.result(timeout=0.01)
        assert asyncio.run(awaited(pool)) == 5
        in_order = concurrent.futures.as_completed([slow, fast])
        assert next(in_order) is fast
        gate.open()
        assert next(in_order).result() == "slow"
    assert called == [slow]


def test_cancelling_a_future_cancels_its_unit_and_the_other_way_round(gate):
    with muster.Executor(max_workers=1) as pool:
        running, waiting, from_outside, last = (pool.submit(gate, number) for number in range(4))
        wait_until(running.running)
        assert not waiting.running()
        assert waiting.cancel() and waiting.cancel()
        cli("cancel", pool.job.id, from_outside.unit)
        assert running.cancel()
        assert not concurrent.futures.wait([running, waiting, from_outside]).not_done
        with pytest.raises(concurrent.futures.CancelledError):
            from_outside.result()
        gate.open()
        assert last.result() == 3 and not last.cancel()
    assert states(pool.job) == ["cancelled", "cancelled", "cancelled", "done"]


def test_shutdown_and_a_map_that_times_out_cancel_only_what_has_not_started(gate):
    pool = muster.Executor(max_workers=1)
    first = pool.submit(gate, "kept")
    wait_until(first.running)
    with pytest.raises(concurrent.futures.TimeoutError):
        list(pool.map(gate, [1, 2], timeout=0.01))
    waiting = pool.submit(gate)
    pool.shutdown(wait=False, cancel_futures=True)
    assert waiting.cancelled()
    gate.open()
    assert first.result() == "kept"
    assert states(pool.job) == ["done", "cancelled", "cancelled", "cancelled"]


def test_map_with_a_buffer_takes_an_endless_iterable():
    with muster.Executor() as pool:
        values = pool.map(scale, iter(lambda: 7, None), buffersize=1)
        assert [next(values), next(values)] == [7, 7]
        values.close()
    assert len(pool.job.units()) == 3


def test_a_thousand_calls_share_one_process_one_snapshot_and_two_requests(monkeypatch, caplog):
    pool = muster.Executor(type="nobody", requires={"site": "moon"})
    with monkeypatch.context() as without_processes:
        without_processes.setattr(subprocess, "Popen", None)
        pool.map(scale, range(1000))
    submissions = events(pool.job, "job_submitted") + events(pool.job, "units_added")
    assert [event["units"] for event in submissions] == [500, 500]
    assert len({event["snapshot"] for event in submissions}) == 1
    assert "moon" in caplog.text
    assert pool.job.cancel() == 1000
    pool.shutdown()


@pytest.mark.slow
def test_a_thousand_calls_come_back_in_order():
    with muster.Executor() as pool:
        assert list(pool.map(abs, range(0, -1000, -1))) == list(range(1000))


def test_arguments_and_values_may_be_larger_than_any_request():
    large = os.urandom(1 << 20) * 40
    with muster.Executor() as pool:
        returned = pool.submit(lambda data: data[::-1], large).result()
    assert hashlib.sha256(returned[::-1]).digest() == hashlib.sha256(large).digest()


def test_calls_run_the_code_that_was_there_at_the_first_call(project, monkeypatch):
    write("src/model_of_project.py", "def name(): return 'old ' + open('label.txt').read()")
    write("notebooks/label.txt", "label")
    monkeypatch.chdir("notebooks")
    monkeypatch.syspath_prepend(project / "src")
    import model_of_project

    with muster.Executor(code="..") as pool:
        assert pool.submit(model_of_project.name).result() == "old label"
        write("../src/model_of_project.py", "def name(): return 'edited'")
        assert pool.submit(model_of_project.name).result() == "old label"


def test_unit_fields_reach_the_unit():
    def attempt(lr):
        if os.environ["MUSTER_ATTEMPT"] == "1":
            raise OSError("a passing fault")
        return os.environ["TAG"], os.environ["OMP_NUM_THREADS"]

    fields = {"env": {"TAG": "lr={{lr}}", "OMP_NUM_THREADS": 3}, "timeout": datetime.timedelta(minutes=5)}
    with muster.Executor(retries=1, **fields) as pool:
        assert pool.submit(attempt, 0.1).result() == ("lr=0.1", "3")


def test_reuse_takes_the_value_of_an_earlier_job():
    def draw(size):
        return os.urandom(size)

    values = []
    for _ in range(2):
        with muster.Executor(reuse=True) as pool:
            values.append(pool.submit(draw, 8).result())
    assert values[0] == values[1]


def test_what_is_wrong_with_a_call_is_raised_at_once_and_starts_nothing():
    with pytest.raises(TypeError, match="no `run`"):
        muster.Executor(run="true")
    with muster.Executor(gpu=1) as pool, pytest.raises(muster.MusterError, match="gpus"):
        pool.submit(scale, 1)
    with muster.Executor() as pool:
        with pytest.raises(TypeError, match="cannot pickle"):
            pool.map(scale, [1, threading.Lock()])
        with pytest.raises(muster.MusterError, match="no job yet"):
            _ = pool.job


def test_vram_auto_packs_calls_that_were_submitted_one_by_one(own_pool, gate, tmp_path, monkeypatch):
    driver = tmp_path / "nvml"
    (driver / "procs").mkdir(parents=True)
    (driver / "cards").write_text("GPU-aaaa 81920 1 -1\n")
    library = driver / "libnvidia-ml.so.1"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, ROOT / "tests/e2e/nvml.c"], check=True)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(driver))
    monkeypatch.setenv("FAKE_NVML", str(driver))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "GPU-aaaa")

    def train(seed):
        (driver / f"new{seed}").write_text("GPU-aaaa 20000\n")
        (driver / f"new{seed}").rename(driver / "procs" / str(os.getpid()))
        return gate(os.environ.get("MUSTER_VRAM_MIB"))

    with muster.Executor(vram="auto") as pool:
        futures = [pool.submit(train, seed) for seed in range(4)]
        try:
            wait_until(futures[2].running)
            assert states(pool.job) == ["running", "running", "running", "pending"]
        finally:
            gate.open()
    assert [future.result() for future in futures] == [None, "24256", "24256", "24256"]


def test_stop_early_compares_the_calls_of_one_function(gate):
    def train(loss):
        muster.log(loss=loss, step=1)
        return loss if loss < 1 else gate()

    with muster.Executor(stop_early={"metric": "loss", "goal": "minimize"}) as pool:
        assert pool.submit(train, 0.5).result() == 0.5
        try:
            stopped = pool.submit(train, 9).exception(timeout=120)
        finally:
            gate.open()
    assert isinstance(stopped, muster.StoppedEarly) and stopped.metrics == {"loss": 9}


def test_results_group_the_calls_of_one_function():
    with muster.Executor() as pool:
        for value in (1, 3):
            pool.submit(scale, value, 2)
    (group,) = pool.job.results(by="factor")
    assert (group["n"], group["metrics"]["result"]["mean"]) == (2, 4)


def test_nested_arguments_and_values_get_dotted_names():
    endless = {}
    endless["again"] = endless
    with muster.Executor() as pool:
        config = argparse.Namespace(wd=0.1, opt={"wd": 0.2, "endless": endless})
        pool.submit(lambda config: {"nested": {"a": 1}, "endless": endless}, config)
    (row,) = pool.job.results()
    assert (row["params"], row["metrics"]) == ({"wd": "0.1", "opt.wd": "0.2"}, {"nested.a": 1})


def test_futures_raise_when_the_pool_is_stopped_and_the_job_can_be_followed_again(own_pool, gate):
    pool = muster.Executor()
    future = pool.submit(gate, 7)
    wait_until(future.running)
    subprocess.run([BINARY, "stop"], check=True)
    assert isinstance(future.exception(timeout=120), muster.MusterError)
    gate.open()
    assert pool.job.values() == [7]
