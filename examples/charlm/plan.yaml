# A character-level language model on this project's own manual: 3 learning rates by 3 seeds.
name: charlm
code: ../..
units:
  - id: prep
    run: python3 examples/charlm/prep.py "$MUSTER_OUT/text.txt" README.md docs/*.md
  - id: train
    needs: [prep]
    matrix:
      lr: [0.01, 0.1, 1.0]
      seed: range(3)
    run: python3 examples/charlm/train.py "$MUSTER_IN/prep/text.txt" --lr {{lr}} --seed {{seed}}
    timeout: 5m
