# For a clone of karpathy/autoresearch: copy this file and notes.md into it. See docs/autoresearch.md.
name: autoresearch
metric: {name: val_bpb, goal: minimize}
setup:
  run: uv sync --frozen && uv run --no-sync prepare.py
  files: [pyproject.toml, uv.lock, .python-version, prepare.py]
evaluate: {run: uv run train.py, gpus: 1, timeout: 10m}
editable: [train.py]
propose:
  run: claude -p --permission-mode acceptEdits --add-dir "$MUSTER_OUT"
  timeout: 15m
instructions: notes.md
budget: {time: 8h}
parallel: 2 # one more than the pool has GPUs, so that a proposal is ready when one is free
