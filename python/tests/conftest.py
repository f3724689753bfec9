import os
import subprocess
import venv

import cloudpickle
import pytest
import support


@pytest.fixture(scope="session")
def shared_home(tmp_path_factory):
    """The home of a local pool that most tests share, since each has jobs of its own."""
    home = tmp_path_factory.mktemp("home")
    yield home
    stop_pool(home)


def stop_pool(home):
    env = {**os.environ, "MUSTER_HOME": str(home)}
    subprocess.run([support.BINARY, "stop"], env=env, capture_output=True, check=False)


@pytest.fixture(autouse=True)
def project(request, tmp_path, shared_home, monkeypatch):
    """Each test runs in an empty project. Its own functions travel by value, as those of a script do."""
    for name in list(os.environ):
        if name.startswith(("MUSTER_", "OTEL_", "PYTHONPATH")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("MUSTER_BINARY", support.BINARY)
    monkeypatch.setenv("MUSTER_HOME", str(shared_home))
    monkeypatch.setenv("MUSTER_SLOTS", "4")
    monkeypatch.setenv("MUSTER_GRACE", "300ms")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    cloudpickle.register_pickle_by_value(request.module)
    folder = tmp_path / "projet d'été"
    folder.mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.syspath_prepend(folder)
    return folder


@pytest.fixture
def own_pool(project, tmp_path, monkeypatch):
    """For a test that changes the machine, or stops the pool."""
    monkeypatch.setenv("MUSTER_HOME", str(tmp_path / "home"))
    yield
    stop_pool(tmp_path / "home")


@pytest.fixture
def gate(tmp_path):
    gate = support.Gate(tmp_path / "gate")
    yield gate
    gate.open()


@pytest.fixture(scope="session")
def bare_python(tmp_path_factory):
    """This version of Python, with nothing installed."""
    folder = tmp_path_factory.mktemp("bare")
    venv.create(folder, symlinks=True)
    return folder / "bin/python3"


@pytest.fixture
def cluster(project, tmp_path, bare_python, monkeypatch):
    cluster = support.Cluster(tmp_path, bare_python.parent)
    try:
        cluster.start()
        monkeypatch.setenv("MUSTER_SERVER", f"127.0.0.1:{cluster.api_port}")
        monkeypatch.setenv("MUSTER_TOKEN", cluster.token())
        yield cluster
    finally:
        cluster.stop()


cloudpickle.register_pickle_by_value(support)
