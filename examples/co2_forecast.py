"""Forecast five years of CO2 at Mauna Loa from the years before 1997."""

import sys
from datetime import date
from pathlib import Path

import polars as pl
from matplotlib.figure import Figure

import regresso

co2 = pl.read_csv(Path(__file__).with_name("co2.csv"), try_parse_dates=True)
year = pl.col("date").dt.year()
model = regresso.fit(co2.filter(year < 1997), target="co2", time="date")
print(model.summary())
print(model.evaluate(co2.filter(year >= 1997)))

shown, figure = co2.filter(year >= 1990), Figure(figsize=(9, 4), layout="constrained")
panel = figure.subplots()
panel.fill_between(shown["date"], *model.predict_interval(shown), alpha=0.25, label="90% interval")
panel.plot(shown["date"], model.predict(shown), label="model, fitted up to 1996")
panel.plot(shown["date"], shown["co2"], "k.", markersize=2, label="measured")
panel.axvline(date(1997, 1, 1), color="0.5", linestyle=":", label="the forecast begins")
panel.set(ylabel="CO2, ppm")
panel.legend()
figure.savefig(sys.argv[1] if len(sys.argv) > 1 else "co2_forecast.png")
