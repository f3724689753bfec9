"""A training of three minutes that saves now and then, and knows nothing of signals or of Slurm."""

import os
import time

import torch

torch.manual_seed(0)
inputs = torch.randn(256, 8)
targets = inputs @ torch.randn(8, 1)
model = torch.nn.Linear(8, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.005, momentum=0.5)
done = 0
os.makedirs("out", exist_ok=True)
if os.path.exists("out/last.pt"):
    saved = torch.load("out/last.pt")
    model.load_state_dict(saved["model"])
    optimizer.load_state_dict(saved["optimizer"])
    done = saved["step"]
for step in range(done + 1, 361):
    loss = torch.nn.functional.mse_loss(model(inputs), targets)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    time.sleep(0.5)
    print(f"METRIC loss={loss.item()} step={step}", flush=True)
    if step % 5 == 0:
        torch.save(
            {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "step": step}, "out/next"
        )
        os.replace("out/next", "out/last.pt")
