# Packs 26 circles into a unit square, so that the sum of their radii is largest. The best known sum is 2.636.
# The proposer is scripted, and no model is asked. Every candidate is an optimiser that starts from random points.
name: circles
metric: {name: sum_radii, goal: maximize, secondary: [seconds]}
setup:
  run: python3 -m venv "$MUSTER_ENV" && pip install -r requirements.txt
  files: [requirements.txt]
evaluate: {run: python3 pack.py, timeout: 5m, env: {OPENBLAS_NUM_THREADS: 1}}
required_outputs: [circles.json]
score: python3 score.py
editable: [pack.py]
propose: python3 propose.py
budget: {candidates: 8}
