# 48 small trainings on a GPU. With `vram: auto`, one is measured and the rest are packed side by side.
# It needs PyTorch: in the submitting shell for a local pool, or in the workers' environment.
name: pytorch
units:
  - id: train
    matrix:
      lr: [3e-4, 1e-3, 3e-3, 1e-2]
      width: [512, 256, 128]
      seed: range(4)
    run: python3 train.py --lr {{lr}} --width {{width}} --seed {{seed}}
    gpus: 1
    vram: auto
    timeout: 30m
