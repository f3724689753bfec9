"""The program of a unit that makes one call. It travels as `__main__.py` of a zip file, beside this package and
cloudpickle, so that a worker's Python needs neither of them installed.

Until it has compared the versions of Python, it must run on any Python 3.
"""

import json
import os
import platform
import sys


def own_python() -> str:
    """Functions are sent as bytecode, which only the same minor version can run."""
    return " ".join([platform.python_implementation(), ".".join(platform.python_version_tuple()[:2])])


def refuse_other_python(wanted: str) -> None:
    if wanted == own_python():
        return
    lines = [
        "the call was made in " + wanted + ", but " + sys.executable + " on the worker is " + own_python(),
        "Pickled functions run only on the same version. Name such a Python with Executor(python=...),",
        "or install one with `setup`.",
    ]
    sys.exit("\n".join(lines))


def main() -> None:
    folder = os.path.join(os.environ["MUSTER_IN"], "call")
    with open(os.path.join(folder, "caller.json"), encoding="utf-8") as file:
        caller = json.load(file)
    refuse_other_python(caller["python"])

    # The zip file stays first, so that the call is read by the cloudpickle that wrote it.
    sys.path[1:1] = [os.path.abspath(entry) for entry in caller["path"]]
    os.makedirs(caller["folder"], exist_ok=True)
    os.chdir(caller["folder"])

    from muster._outcome import make_call

    sys.exit(make_call(folder, os.environ["MUSTER_OUT"]))


if __name__ == "__main__":
    main()
