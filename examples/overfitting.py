"""Overfitting a noisy sine, and three cures: a lower degree, a penalty, and more rows."""

import sys

import numpy as np
from matplotlib.figure import Figure

import regresso

rng = np.random.default_rng(0)
x = rng.random(400)
many = {"x": x, "y": np.sin(2 * np.pi * x) + 0.3 * rng.normal(size=400)}
few = {name: values[:25] for name, values in many.items()}
wild = "y ~ poly(x, 12)"
cures = {
    "degree": (
        regresso.fit(few, formula="y ~ poly(x)"),
        regresso.validation_curve(few, formula="y ~ poly(x)"),
    ),
    "penalty": (
        regresso.fit(few, formula=wild, model="ridge"),
        regresso.validation_curve(few, formula=wild, model="ridge"),
    ),
    "rows": (
        regresso.fit(many, formula=wild),
        regresso.learning_curve(many, formula=wild, sizes=[25, 50, 100, 200, 320]),
    ),
}
grid, overfitted = np.linspace(0, 1, 300), regresso.fit(few, formula=wild)

figure = Figure(figsize=(12, 6.5), layout="constrained")
for (top, bottom), (name, (model, curve)) in zip(figure.subplots(2, 3, sharey="row").T, cures.items()):
    title = "400 rows" if name == "rows" else f"{name} {curve.chosen:.2g}, by cross-validation"
    print(f"{title:36} validation RMSE {model.validation['rmse']:.2f}")
    top.plot(*(many if name == "rows" else few).values(), ".", color="0.6")
    top.plot(grid, np.sin(2 * np.pi * grid), "k:", label="truth")
    top.plot(grid, overfitted.predict({"x": grid}), "C3", label="degree 12 on 25 rows")
    top.plot(grid, model.predict({"x": grid}), "C2", linewidth=2, label="cured")
    top.set(title=title, xlabel="x", ylim=(-2, 2))
    bottom.plot(curve.table[name], curve.table["train_rmse"], label="training RMSE")
    bottom.plot(curve.table[name], curve.table["validation_rmse"], label="validation RMSE")
    bottom.set(xlabel=name, ylim=(0, 1), xscale="log" if name == "penalty" else "linear")
top.legend()
bottom.legend()
figure.savefig(sys.argv[1] if len(sys.argv) > 1 else "overfitting.png")
