# A small network on the 1,797 handwritten digits that come with scikit-learn.
name: digits
setup:
  run: python3 -m venv "$MUSTER_ENV" && pip install -r requirements.txt
  files: [requirements.txt]
units:
  - id: train
    matrix:
      lr: [3e-2, 1e-4, 3e-3, 3e-1]
      alpha: [1e-4, 1e-1, 10]
      width: [128, 16]
    run: python3 train.py --lr {{lr}} --alpha {{alpha}} --width {{width}}
    stop_early: {metric: loss, goal: minimize, after: 10, eta: 3}
    timeout: 10m
