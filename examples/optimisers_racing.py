"""Race the six methods down a curved valley: `python examples/optimisers_racing.py [picture.png]`."""

import sys

import numpy as np
from matplotlib.figure import Figure

from regresso.optimize import METHODS, minimize, plot_paths, plot_traces


def valley(w):
    return 5 * (w[0] ** 2 - w[1]) ** 2 + 0.5 * (w[0] - 1) ** 2


def gradient(w):
    return np.array([20 * w[0] * (w[0] ** 2 - w[1]) + w[0] - 1, 10 * (w[1] - w[0] ** 2)])


runs = {method: minimize(valley, [-1.2, 1.0], gradient, method=method) for method in METHODS}
runs["gd, constant step"] = minimize(valley, [-1.2, 1.0], gradient, method="gd", step=0.02, max_iter=150)
for name, run in runs.items():
    print(f"{name:18} {run.iterations:4} iterations  {run.message}")

figure = Figure(figsize=(10, 4), layout="constrained")
left, right = figure.subplots(1, 2)
plot_traces(runs, y="grad_norm", ax=left).set_ylim(bottom=1e-9)
left.get_legend().remove()
plot_paths(valley, runs, ax=right).legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
figure.savefig(sys.argv[1] if len(sys.argv) > 1 else "optimisers_racing.png", dpi=80)
