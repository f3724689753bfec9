"""Logs to MLflow, to PyTorch's SummaryWriter, and to TensorBoard's own writer, which stores tensors."""

import mlflow
import tensorboard.summary
import torch.utils.tensorboard

with mlflow.start_run() as run:
    for step in (0, 10):
        mlflow.log_metric("stepped", step + 1, step=step)
        mlflow.log_metrics({"counted": step + 2})
        mlflow.MlflowClient().log_metric(run.info.run_id, "direct", step + 3, step=step)
print(
    "MLflow has",
    [point.value for point in mlflow.MlflowClient().get_metric_history(run.info.run_id, "stepped")],
)

with torch.utils.tensorboard.SummaryWriter() as writer:
    writer.add_scalar("simple", 0.1, 5)
    writer.add_scalars("pair", {"left": 1, "right": 2}, 5)
    writer.add_histogram("weights", torch.rand(9), 5)
    writer.add_text("remark", "7", 5)

tensors = tensorboard.summary.Writer("tensors")
tensors.add_scalar("tensor", 0.25, 6)
tensors.close()
