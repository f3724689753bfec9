"""The program that the units of tests/gpu run.

In a rehearsal, which FAKE_NVML marks, it tells the stand-in driver what it would use. Its PyTorch code then
runs on the CPU with smaller tensors, or not at all where PyTorch is not installed.
"""

from __future__ import annotations

import argparse
import importlib.util
import json
import os
import runpy
import sys
import time
from pathlib import Path

STAND_IN = os.environ.get("FAKE_NVML")
HAS_TORCH = STAND_IN is None or importlib.util.find_spec("torch") is not None
DEVICE = "cpu" if STAND_IN else "cuda"
BYTES_PER_MIB = 1 << (10 if STAND_IN else 20)
# What a rehearsed training pretends to use.
TRAINING_MIB = 900


def stand_in_cards() -> dict[str, int]:
    """The MiB of each card that CUDA would show this process."""
    lines = Path(str(STAND_IN), "cards").read_text().splitlines()
    cards = {line.split()[0]: int(line.split()[1]) for line in lines}
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(cards))
    uuids = list(cards)
    named = [uuids[int(entry)] if entry.isdigit() else entry for entry in visible.split(",") if entry]
    return {uuid: cards[uuid] for uuid in named}


def pretend_to_take(mib: int) -> None:
    uuid, total_mib = next(iter(stand_in_cards().items()))
    processes = Path(str(STAND_IN), "procs")
    for record in processes.iterdir():
        card, size = record.read_text().split()
        if card == uuid and Path("/proc", record.name).exists():
            total_mib -= int(size)
    if mib > total_mib:
        sys.exit(f"torch.OutOfMemoryError: CUDA out of memory. Tried to allocate {mib} MiB")
    draft = processes.with_name(f"draft{os.getpid()}")
    draft.write_text(f"{uuid} {mib}")
    draft.replace(processes / str(os.getpid()))


def compute(device: str) -> None:
    """Runs a kernel and checks its result."""
    if HAS_TORCH:
        import torch

        ones = torch.ones(256, 256, device=device)
        if (ones @ ones)[0, 0].item() != 256:
            sys.exit(f"{device} computes wrongly")


def list_devices() -> None:
    """Prints what CUDA shows, as a line of JSON. A UUID has no prefix, and is null where PyTorch has none."""
    devices: list[dict[str, object]] = []
    if STAND_IN:
        for uuid, mib in stand_in_cards().items():
            compute(DEVICE)
            devices.append({"uuid": uuid[4:], "memory_mib": mib, "is_integrated": False})
    else:
        import torch

        for index in range(torch.cuda.device_count()):
            compute(f"cuda:{index}")
            card = torch.cuda.get_device_properties(index)
            devices.append(
                {
                    "uuid": str(card.uuid) if hasattr(card, "uuid") else None,
                    "memory_mib": card.total_memory >> 20,
                    "is_integrated": bool(getattr(card, "is_integrated", False)),
                }
            )
    print("DEVICES", json.dumps(devices))


def hold(mib: int, after: Path | None, mark: Path | None, until: Path | None, seconds: float) -> None:
    """Takes memory once `after` exists, creates `mark`, and computes for `seconds` and until `until` exists."""
    while after and not after.exists():
        time.sleep(0.05)
    if STAND_IN:
        pretend_to_take(mib)
    held = None
    if HAS_TORCH:
        import torch

        held = torch.empty(mib * BYTES_PER_MIB, dtype=torch.uint8, device=DEVICE)
    if mark:
        mark.touch()
    end = time.monotonic() + seconds
    while time.monotonic() < end or (until and not until.exists()):
        compute(DEVICE)
        time.sleep(0.01)
    del held


def train(flags: list[str]) -> None:
    """Runs the training of examples/pytorch, which tests/gpu has copied beside this file."""
    if STAND_IN:
        pretend_to_take(TRAINING_MIB)
        os.environ["MUSTER_GPU_COUNT"] = "0"
    if HAS_TORCH:
        sys.argv = ["train.py", *flags]
        runpy.run_path("train.py", run_name="__main__")
    else:
        time.sleep(1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("action", choices=["devices", "hold", "train"])
    parser.add_argument("--mib", type=int, default=0)
    parser.add_argument("--seconds", type=float, default=0)
    for name in ("--after", "--mark", "--until"):
        parser.add_argument(name, type=Path)
    args, training_flags = parser.parse_known_args()
    if args.action == "devices":
        list_devices()
    elif args.action == "hold":
        hold(args.mib, args.after, args.mark, args.until, args.seconds)
    else:
        train(training_flags)


if __name__ == "__main__":
    main()
