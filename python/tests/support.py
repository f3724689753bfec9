"""Real pools for the tests, each with folders of its own."""

import json
import os
import socket
import subprocess
import sys
import textwrap
import time
from pathlib import Path

PACKAGE = Path(__file__).resolve().parents[1]
ROOT = PACKAGE.parent
BINARY = os.environ.get("MUSTER_BINARY") or str(ROOT / "target/debug/muster")
# Far longer than anything takes, so that only a hang reaches it.
DEADLINE = 120


def wait_until(condition):
    started = time.monotonic()
    while not condition():
        assert time.monotonic() - started < DEADLINE, "waited in vain"
        time.sleep(0.05)


def cli(*arguments):
    ended = subprocess.run([BINARY, "--json", *arguments], capture_output=True, text=True, check=False)
    assert ended.returncode == 0, ended.stdout + ended.stderr
    return json.loads(ended.stdout)


def events(job, kind):
    lines = subprocess.check_output([BINARY, "--json", "events", job.id], text=True).splitlines()
    return [event for event in map(json.loads, lines) if event["kind"] == kind]


def states(job):
    return [unit["state"] for unit in job.units()]


def write(name, source):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(textwrap.dedent(source), encoding="utf-8")


def start_python(*arguments):
    """Starts a user's script, for which the package is installed. Its units do not inherit that."""
    return subprocess.Popen(
        [sys.executable, *arguments],
        env={**os.environ, "PYTHONPATH": str(PACKAGE)},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def run_python(*arguments, code=0):
    with start_python(*arguments) as script:
        printed = script.communicate()[0]
    assert script.returncode == code, printed
    return printed


class Gate:
    """A function that returns its argument once the test has opened the gate."""

    def __init__(self, path):
        self.path = path

    def __call__(self, value=None):
        while not self.path.exists():
            time.sleep(0.02)
        return value

    def open(self):
        self.path.touch()


class Cluster:
    """A coordinator, and a worker that reaches it over NATS and has only the Python in `bin_folder`."""

    def __init__(self, folder, bin_folder):
        self.folder = folder
        self.processes = []
        self.nats_port, self.api_port = free_ports(2)
        self.nats = f"nats://127.0.0.1:{self.nats_port}"
        self.bin_folder = bin_folder

    def start(self):
        self.spawn("nats", ["nats-server", "-js", "-a", "127.0.0.1", "-p", str(self.nats_port), "-sd", "."])
        wait_until(lambda: is_listening(self.nats_port))
        self.start_coordinator()
        command = [BINARY, "worker", "--nats", self.nats, "--name", "far"]
        self.spawn("worker", command, PATH=f"{self.bin_folder}:/usr/bin:/bin")

    def start_coordinator(self):
        command = [BINARY, "coordinator", "--nats", self.nats, "--listen", f"127.0.0.1:{self.api_port}"]
        self.coordinator = self.spawn("coordinator", command)
        endpoint = self.folder / "coordinator/pool/endpoint.json"
        wait_until(lambda: endpoint.exists() and f'"pid":{self.coordinator.pid}' in endpoint.read_text())

    def token(self):
        return (self.folder / "coordinator/pool/token").read_text().strip()

    def spawn(self, name, command, **variables):
        home = self.folder / name
        home.mkdir(exist_ok=True)
        # Debian puts nats-server where users' PATH does not lead.
        env = {**os.environ, "PATH": os.environ["PATH"] + ":/usr/sbin", "MUSTER_HOME": str(home), **variables}
        with open(self.folder / f"{name}.log", "a") as log:
            self.processes.append(subprocess.Popen(command, cwd=home, env=env, stdout=log, stderr=log))
        return self.processes[-1]

    def stop(self):
        for process in reversed(self.processes):
            process.kill()
            process.wait()


def free_ports(count):
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [listener.getsockname()[1] for listener in sockets]
    for listener in sockets:
        listener.close()
    return ports


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
