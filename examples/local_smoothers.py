"""Three smoothers on a noisy curve with a few outliers. Usage: python local_smoothers.py [PLOT.png]"""

import sys

import numpy as np
from matplotlib.figure import Figure

import regresso

rng = np.random.default_rng(0)
x = np.sort(rng.uniform(0, 10, 300))
truth = np.sin(x) + 0.5 * x
y = truth + rng.normal(0, 0.3, len(x))
y[20::45] += 5
X = x[:, None]

local = regresso.LocalRegressor(iterations=3).fit(X, y)
fitted, errors = local.predict(X, return_std=True)
curves = {
    "Nadaraya-Watson": regresso.KernelRegressor().fit(X, y).predict(X),
    "lowess": regresso.lowess(x, y, frac=0.15),
    "robust local linear": fitted,
}

figure = Figure(figsize=(8, 4.5), layout="constrained")
axes = figure.subplots()
axes.scatter(x, y, s=8, color="0.7")
for name, curve in curves.items():
    print(f"{name:20} error against the true curve {np.sqrt(np.mean((curve - truth) ** 2)):.3f}")
    axes.plot(x, curve, label=name)
axes.fill_between(
    x, fitted - 2 * errors, fitted + 2 * errors, color="C2", alpha=0.2, label="2 standard errors"
)
axes.set(xlabel="x", ylabel="y")
axes.legend()
figure.savefig(sys.argv[1] if len(sys.argv) > 1 else "local_smoothers.png")
