"""The automatic model of diamond prices, scored on rows that it has not seen."""

import sys
from pathlib import Path

import polars as pl

import regresso

diamonds = pl.read_csv(Path(__file__).with_name("diamonds.csv"))
train, test = regresso.split(diamonds, (0.8, 0.2))
# The three lengths move in step with the weight, and would blur its effect.
model = regresso.fit(diamonds[train], target="price", drop=["x", "y", "z"], interactions=3)
print(model.summary())
print(model.evaluate(diamonds[test]))
model.plot().savefig(sys.argv[1] if len(sys.argv) > 1 else "diamond_prices.png")
