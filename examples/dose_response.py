"""A dose response with controls at zero: the four-parameter logistic, and the dose behind two new readings."""

import sys

import numpy as np

import regresso

dose = np.repeat([0, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100], 3)
response = 100 - 92 * dose**1.3 / (2.5**1.3 + dose**1.3) + 3 * np.random.default_rng(1).normal(size=27)
model = regresso.fit({"dose": dose, "viability": response}, formula="viability ~ logistic4(dose)")
print(model.summary(), end="\n\n")
print(model.invert([50, 2]))
model.plot().savefig(sys.argv[1] if len(sys.argv) > 1 else "dose_response.png")
