"""A small Hugging Face training, with the flags of TrainingArguments. It waits for a gate after step 5."""

import os
import time

import torch
import transformers


class Regression(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.line = torch.nn.Linear(3, 1)

    def forward(self, x, labels):
        guess = self.line(x).squeeze(-1)
        return {"loss": torch.nn.functional.mse_loss(guess, labels), "guess": guess}


class Gate(transformers.TrainerCallback):
    def on_step_begin(self, args, state, control, **more):
        marks = os.environ["MARKS"]
        with open(f"{marks}/steps", "a") as steps:
            print(state.global_step + 1, file=steps)
        while state.global_step == 5 and os.path.isdir(marks) and not os.path.exists(f"{marks}/gate"):
            time.sleep(0.05)


(settings,) = transformers.HfArgumentParser(transformers.TrainingArguments).parse_args_into_dataclasses()
rows = [{"x": x, "labels": x.sum()} for x in torch.rand(32, 3)]
trainer = transformers.Trainer(
    Regression(), settings, train_dataset=rows, eval_dataset=rows, callbacks=[Gate()]
)
trainer.train(resume_from_checkpoint=settings.resume_from_checkpoint)
