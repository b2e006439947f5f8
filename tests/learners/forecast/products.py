"""Six monthly products, at levels from 100 to 600, with one season and 3% of noise."""

import numpy as np
import pandas as pd

MONTHS = pd.date_range("2018-01-01", periods=60, freq="MS")
SEASON = 1 + 0.3 * np.sin(np.arange(60) * np.pi / 6)


def products():
    product, month = np.divmod(np.arange(360), 60)
    y = 100 * (product + 1) * SEASON[month] * np.random.default_rng(1).lognormal(0, 0.03, 360)
    return pd.DataFrame({"s": [f"s{k}" for k in product], "t": MONTHS[month], "y": y})


def bounds(model, horizon=1):
    return model.forecast(horizon).select("prediction", "lower", "upper").to_numpy()
