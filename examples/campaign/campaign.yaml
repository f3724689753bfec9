# The proposer here is scripted: propose.py works through a fixed list of edits, and no model is asked.
# The training and its noise are real. Some of the edits help, and most do not.
name: rings
metric: {name: loss, goal: minimize}
evaluate: {run: python3 train.py, timeout: 2m}
required_outputs: [model.json]
score: python3 score.py validation.seed
holdout: {run: python3 score.py test.seed, files: [test.seed]}
editable: [train.py]
propose: python3 propose.py
repairs: 0 # a fixed list of edits cannot repair a crash; examples/circles shows a repair
budget: {candidates: 14}
parallel: 4
