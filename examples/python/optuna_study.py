"""An Optuna study whose trials run on the pool. Run it in this folder: `python optuna_study.py`.

The study stays in this process. It is asked for a new trial whenever one ends, so no slot waits for a slow trial.
"""

import logging
from concurrent.futures import FIRST_COMPLETED, Future, wait

import muster
import optuna
from model import train

TRIALS = 20
AT_ONCE = 4


def main() -> None:
    optuna.logging.set_verbosity(logging.WARNING)
    # The constant liar keeps the sampler away from the points that are still running.
    study = optuna.create_study(direction="minimize", sampler=optuna.samplers.TPESampler(constant_liar=True))
    running: dict[Future[float], optuna.Trial] = {}

    # For a model on GPUs, add gpus=1, vram="auto".
    with muster.Executor(name="optuna") as pool:
        while running or len(study.trials) < TRIALS:
            while len(running) < AT_ONCE and len(study.trials) < TRIALS:
                trial = study.ask()
                lr = trial.suggest_float("lr", 1e-3, 0.3, log=True)
                degree = trial.suggest_int("degree", 1, 9)
                running[pool.submit(train, lr, degree)] = trial
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                trial = running.pop(future)
                if future.exception() is None:
                    study.tell(trial, future.result())
                else:
                    print(f"trial {trial.number} failed: {future.exception()!r}")
                    study.tell(trial, state=optuna.trial.TrialState.FAIL)

    print(f"best: {study.best_params}, with a loss of {study.best_value:.4f}")
    print(f"all trials: muster results {pool.job.id} --sort loss")


if __name__ == "__main__":
    main()
