"""A calibration line with three bad readings: least squares follows them, and Huber's loss names them."""

import sys

import numpy as np
from matplotlib.figure import Figure

import regresso

dose = np.linspace(0, 10, 25)
signal = 2 + 0.5 * dose + 0.05 * np.random.default_rng(0).normal(size=25)
signal[[3, 19, 23]] += [2.0, -2.5, -3.0]
readings, figure = {"dose": dose, "signal": signal}, Figure(layout="constrained")
panel = figure.subplots()
panel.plot(dose, signal, "k.")
for loss in ("squared", "huber"):
    model = regresso.fit(readings, formula="signal ~ dose", loss=loss)
    print(model.summary(), end="\n\n")
    panel.plot(dose, model.predict(readings), label=f"{loss} loss")
panel.set(xlabel="dose", ylabel="signal")
panel.legend()
figure.savefig(sys.argv[1] if len(sys.argv) > 1 else "calibration.png")
