"""A small Lightning training. Its arguments are the number of processes, and whether it has a logger."""

import sys

import lightning
import torch


class Regression(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.line = torch.nn.Linear(3, 1)

    def training_step(self, batch, _):
        loss = (self.line(batch) - 1).square().mean()
        self.log("rarely_logged", loss)
        return loss

    def validation_step(self, batch, _):
        self.log("val_score", float(self.current_epoch + 100 * self.global_rank))

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


devices = int(sys.argv[1])
batches = torch.utils.data.DataLoader(torch.rand(4 * devices, 3), batch_size=2)
trainer = lightning.Trainer(max_epochs=3, accelerator="cpu", devices=devices, logger=sys.argv[2] == "logger")
trainer.fit(Regression(), batches, batches)
