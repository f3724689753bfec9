# Every field of a plan.
name: données
max_parallel: 8
max_gpus: 4
setup: {run: pip install -r requirements.txt, files: [requirements.txt], activate: env.sh}
defaults:
  timeout: 2h
  env: {MODE: "fast run"}
units:
  - id: prep
    type: cpu
    run: [python3, prep.py]
    cpus: 4
    memory: 8GiB
    data: [c4]
    reuse: true
  - id: train
    needs: [prep]
    matrix:
      lr: [1e-3, 3e-4]
      seed: range(2)
    run: |
      python3 train.py \
        --lr {{lr}} --seed {{seed}}
    gpus: 2
    vram: auto
    gpu_ids: index
    requires: {gpu: [H100, A100], site: lab}
    retries: 1
    priority: -2
    outputs: ["runs/*.json"]
    bulky: ["*.pt"]
    metrics: {loss: 'loss: (\S+)'}
    stop_early: {metric: loss, goal: minimize, after: 100000000, eta: 4}
    checkpoint_every: 10m
  - id: eval
    each: train
    when: finished
    vram: 8GiB
    run: python3 eval.py
