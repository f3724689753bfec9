# Every role here is scripted: scripted.py follows fixed rules, and no model is asked.
# The experiment is real. For real agents, see examples/roles.
name: momentum
roles:
  default: {run: python3 scripted.py}
  reviewer: {model: scripted-reviewer, run: python3 scripted.py}
  critic: &judges
    - {model: scripted-strict, run: python3 scripted.py}
    - {model: scripted-lenient, run: python3 scripted.py}
  blind: *judges
experiment:
  run: python3 code/main.py --stage {{stage}} --seed {{seed}}
  timeout: 5m
  pilot:
    matrix: {seed: range(2)}
  main:
    matrix: {seed: range(4)}
