"""Overfitting a noisy sine, and three cures: a lower degree, a penalty, and more rows."""

import sys

import numpy as np
from matplotlib.figure import Figure

import regresso

rng = np.random.default_rng(0)
x = rng.random(400)
many = {"x": x, "y": np.sin(2 * np.pi * x) + 0.3 * rng.normal(size=400)}
few = {name: values[:25] for name, values in many.items()}
curves = {
    "degree": regresso.validation_curve(few, formula="y ~ poly(x)"),
    "penalty": regresso.validation_curve(few, formula="y ~ poly(x, 12)", model="ridge"),
    "rows": regresso.learning_curve(many, formula="y ~ poly(x, 9)"),
}
print(
    f"From 25 rows: degree {curves['degree'].chosen:g}, or degree 12 with penalty {curves['penalty'].chosen:.2g}"
)

figure = Figure(figsize=(12, 3.5), layout="constrained")
for panel, (name, curve) in zip(figure.subplots(1, 3), curves.items()):
    panel.plot(curve.table[name], curve.table["train_rmse"], label="training")
    panel.plot(curve.table[name], curve.table["validation_rmse"], label="validation")
    panel.set(xlabel=name, ylabel="RMSE", ylim=(0, 1), xscale="linear" if name == "degree" else "log")
    panel.legend()
figure.savefig(sys.argv[1] if len(sys.argv) > 1 else "overfitting.png")
