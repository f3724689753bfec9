"""Trains an MLP to imitate a fixed random network, so that no data set has to be fetched.

On TERM it saves to $MUSTER_CHECKPOINT, and its next attempt goes on from there.
"""

from __future__ import annotations

import argparse
import os
import signal
import sys
import threading
from pathlib import Path

import torch
from torch import nn

INPUTS = 32
CLASSES = 10
BATCH = 256
REPORT_EVERY = 1000


def mlp(width: int) -> nn.Module:
    hidden = [nn.Linear(INPUTS, width), nn.GELU(), nn.Linear(width, width), nn.GELU()]
    return nn.Sequential(*hidden, nn.Linear(width, CLASSES))


def make_data(device: str) -> tuple[torch.Tensor, torch.Tensor]:
    torch.manual_seed(0)
    inputs = 3 * torch.randn(60_000, INPUTS)
    with torch.no_grad():
        labels = mlp(64)(inputs).argmax(dim=1)
    return inputs.to(device), labels.to(device)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lr", type=float, required=True)
    parser.add_argument("--width", type=int, required=True)
    parser.add_argument("--seed", type=int, required=True)
    parser.add_argument("--steps", type=int, default=5000)
    args = parser.parse_args()

    # A unit that was given a GPU must fail if it cannot use it, and not run slowly on the CPU.
    device = "cuda" if os.environ.get("MUSTER_GPU_COUNT", "0") != "0" else "cpu"
    inputs, labels = make_data(device)
    torch.manual_seed(args.seed)
    model = mlp(args.width).to(device)
    optimiser = torch.optim.AdamW(model.parameters(), lr=args.lr)

    checkpoint = Path(os.environ.get("MUSTER_CHECKPOINT", "."), "state.pt")
    done = 0
    if checkpoint.exists():
        state = torch.load(checkpoint, map_location=device)
        model.load_state_dict(state["model"])
        optimiser.load_state_dict(state["optimiser"])
        done = state["step"]
        print(f"resumed after step {done}")
    terminated = threading.Event()
    signal.signal(signal.SIGTERM, lambda _signal, _frame: terminated.set())

    for step in range(done + 1, args.steps + 1):
        batch = torch.randint(50_000, (BATCH,), device=device)
        loss = nn.functional.cross_entropy(model(inputs[batch]), labels[batch])
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        if step % REPORT_EVERY == 0 or step == args.steps:
            with torch.no_grad():
                accuracy = (model(inputs[50_000:]).argmax(dim=1) == labels[50_000:]).float().mean()
            print(f"METRIC loss={loss.item():.5f} accuracy={accuracy.item():.4f} step={step}")
        if terminated.is_set():
            torch.save(
                {"model": model.state_dict(), "optimiser": optimiser.state_dict(), "step": step}, checkpoint
            )
            sys.exit(1)

    torch.save(model.state_dict(), Path(os.environ.get("MUSTER_OUT", "."), "model.pt"))


if __name__ == "__main__":
    main()
