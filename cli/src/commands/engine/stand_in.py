#!/usr/bin/env python3
"""Stands in for AutoResearch's workflow engine, and hands each call to `muster engine`.

`muster engine stand-in` wrote this file. Set MUSTER to use another binary than the one named below.
"""

import os
import shutil
import sys

WRITTEN_BY = "muster"


def main() -> None:
    """Becomes muster, which so has this process's arguments, input and exit code."""
    muster = os.environ.get("MUSTER") or shutil.which(WRITTEN_BY) or "muster"
    try:
        os.execvp(muster, [muster, "engine", "--through", os.path.abspath(__file__), *sys.argv[1:]])
    except OSError as error:
        print(f"cannot start {muster}: {error}; put muster on PATH, or set MUSTER to it", file=sys.stderr)
        sys.exit(2)


if __name__ == "__main__":
    main()
