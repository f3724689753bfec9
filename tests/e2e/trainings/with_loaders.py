"""Each rank finishes its step after TERM, which needs its data loaders, and then saves."""

import os
import pathlib
import signal
import time

import torch

asked = []
signal.signal(signal.SIGTERM, lambda *_: asked.append(True))
batches = iter(torch.utils.data.DataLoader(torch.zeros(100_000), num_workers=2))
next(batches)
with open(os.environ["MARKS"] + "/ranks", "a") as ranks:
    print(os.environ["RANK"], file=ranks)
while not asked:
    time.sleep(0.05)
# The second rank is still at work when the first has ended.
time.sleep(0.5 + int(os.environ["RANK"]))
for _ in range(20):
    next(batches)
pathlib.Path(os.environ["MUSTER_CHECKPOINT"], os.environ["RANK"]).write_text("saved")
print("saved")
