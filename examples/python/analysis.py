"""From a sweep to a table, as in a notebook. It needs pandas.

Each `# %%` begins a cell for Jupyter (with Jupytext), VS Code or Spyder. It also runs as a script in this folder.
"""

# %% Three learning rates, with three seeds each.
import itertools

import muster
from model import train

with muster.Executor(name="rates") as pool:
    for lr, seed in itertools.product([0.003, 0.03, 0.3], range(3)):
        pool.submit(train, lr, seed=seed)

# %% In a later session, begin here, with the job's id.
job = muster.job(pool.job.id)
results = job.dataframe()
print(results)

# %% The mean over the seeds, with its standard error.
by_rate = results.groupby("lr")["loss"].agg(["mean", "sem", "count"])
print(by_rate)
print(f"best learning rate: {by_rate['mean'].idxmin()}")

# %% The mean curves. With Matplotlib installed, `mean_curves.plot(logy=True)` draws them.
mean_curves = job.curves().pivot_table(index="step", columns="lr", values="loss")
print(mean_curves.iloc[4::5])
