"""From a table of made-up motor policies to a price for each, and to rating tables beside the plot."""

import sys
from pathlib import Path

import numpy as np
import polars as pl

import regresso

rng, n = np.random.default_rng(0), 30_000
age, bonus, region = rng.integers(18, 85, n), rng.integers(0, 10, n), rng.integers(4, size=n)
years = np.minimum(rng.uniform(0.05, 1.6, n), 1).round(2)
frequency = 0.15 * (1 + 2 * np.exp((18 - age) / 6)) * 0.9**bonus * np.array([1.4, 1.1, 0.9, 0.7])[region]
paid = rng.gamma(2 * rng.poisson(frequency * years), 900).round(2)
policies = pl.DataFrame({"age": age, "bonus": bonus, "years": years, "paid": paid})
policies = policies.with_columns(region=np.array(["city", "suburb", "town", "country"])[region])

# Customers are promised that one more year without a claim never raises their price.
model = regresso.fit(policies, "paid", exposure="years", decreasing=["bonus"])
print(model.summary(), end="\n\n")
print(f"Paid {paid.sum():,.0f}; the prices add up to {model.predict(policies).sum():,.0f}.")
quotes = pl.DataFrame({"age": [19, 45], "bonus": [0, 8], "region": ["city", "country"], "years": [1, 1]})
print(quotes.with_columns(price=model.predict(quotes).round()))

plot = Path(sys.argv[1] if len(sys.argv) > 1 else "claim_prices.png")
model.plot().savefig(plot)
print(model.export("tables", plot.with_suffix(".xlsx")))
