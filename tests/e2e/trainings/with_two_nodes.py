"""Fits a linear model on two nodes. Each has half of the data, and saves half of the weights."""

import os
import time
from pathlib import Path

import torch
import torch.distributed as dist

STEPS = 30
RATE = 0.05

dist.init_process_group("gloo")
rank = dist.get_rank()
torch.manual_seed(0)
inputs = torch.randn(2, 64, 8)
targets = inputs @ torch.arange(8.0)
shards = Path("shards")
shards.mkdir(exist_ok=True)


def gradient(weights, node):
    return inputs[node].T @ (inputs[node] @ weights - targets[node]) / 64


def wait_to_be_killed():
    with open(Path(os.environ["MARKS"]) / "waiting", "a") as marks:
        print(rank, file=marks)
    while True:
        dist.barrier()
        time.sleep(0.1)


weights = torch.zeros(8)
done = 0
if os.environ.get("MUSTER_RESUMED"):
    first, second = (torch.load(shards / f"{node}.pt") for node in range(2))
    assert first["step"] == second["step"]
    weights = torch.cat([first["weights"], second["weights"]])
    done = first["step"]
    print(f"resumed at step {done}")

for step in range(done + 1, STEPS + 1):
    total = gradient(weights, rank)
    dist.all_reduce(total)
    weights -= RATE * total
    print(f"METRIC loss={(inputs @ weights - targets).square().mean()} step={step}")
    if step % 10 == 0:
        torch.save({"step": step, "weights": weights.chunk(2)[rank].clone()}, shards / f"{rank}.pt")
    if step == 15 and not done:
        wait_to_be_killed()

unbroken = torch.zeros(8)
for _ in range(STEPS):
    unbroken -= RATE * (gradient(unbroken, 0) + gradient(unbroken, 1))
assert torch.allclose(weights, unbroken)
print("the weights are those of an unbroken run")
dist.destroy_process_group()
