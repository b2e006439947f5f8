"""Absorbed effects, random effects and fits by group. fixest and lme4 need R."""

import numpy as np
import polars as pl

import regresso
from benchmarks.harness import OURS, Race, in_r

SLOPES = " + ".join(f"x{at}" for at in range(5))


def workers(rng, n_workers, n_firms, years, shuffled=False, counts=False):
    """A tenth of the workers change firms once."""
    worker, year = np.divmod(np.arange(n_workers * years), years)
    first, second = rng.integers(0, n_firms, (2, n_workers))
    moves = np.where(rng.random(n_workers) < 0.1, rng.integers(1, years, n_workers), years)
    firm = np.where(year < moves[worker], first[worker], second[worker])
    effects = rng.normal(size=n_workers)[worker] + rng.normal(size=n_firms)[firm]
    X = rng.normal(size=(5, len(worker))) + 0.3 * effects
    mean = X.sum(axis=0) + effects
    y = rng.poisson(np.exp(1 + mean / 8)) * 1.0 if counts else mean + rng.normal(size=len(worker))
    table = pl.DataFrame({**{f"x{at}": x for at, x in enumerate(X)}, "y": y, "worker": worker, "firm": firm})
    return table.sample(fraction=1, shuffle=True, seed=0) if shuffled else table


def _in_r(table, package, timed, answer):
    frame = (
        f"worker <- as.integer(worker); firm <- as.integer(firm); d <- data.frame({', '.join(table.columns)})"
    )
    threads = "; setFixest_nthreads(0); setFixest_notes(FALSE)" * (package == "fixest")
    return in_r(
        package, timed, answer, frame + threads, **{name: table[name].to_numpy() for name in table.columns}
    )


def _distance(wanted):
    """From our answer, in units of a millionth of it. Under 1 it is the same."""
    return lambda found: max(np.abs(np.asarray(found) / wanted - 1).max() * 1e6, 1.0)


def absorbed(rng, *shape, target=2, **how):
    table, formula = workers(rng, *shape, **how), f"y ~ {SLOPES} | worker + firm"
    family, function = ("poisson", "fepois") if how.get("counts") else (None, "feols")

    def ours():
        found = regresso.fit(table, formula=formula, group="worker", family=family).coefficients
        return np.append(found["estimate"], found["stderr"])

    def fixest():
        return _in_r(table, "fixest", f"{function}({formula}, d, cluster = ~worker)", "c(coef(fit), se(fit))")

    title = f"Two fixed effects, {shape[0]:,} and {shape[1]:,} levels, {len(table):,} x 5, clustered"
    return Race(
        ", ".join([title, *how]), {OURS: ours, "fixest": fixest}, _distance(ours()), {"fixest": target}
    )


def mixed(rng, *shape):
    table, formula = workers(rng, *shape), f"y ~ {SLOPES} + (1 + x0 | worker)"
    table = table.with_columns(pl.col("y") + pl.col("x0") * pl.col("worker").sin())
    contenders = {
        OURS: lambda: [regresso.fit(table, formula=formula, folds="none").statistics["reml_criterion"]],
        "lme4": lambda: _in_r(table, "lme4", f"lmer({formula}, d)", "REMLcrit(fit)"),
    }
    return Race(
        f"Random intercepts and slopes, {shape[0]:,} levels, {len(table):,} x 5",
        contenders,
        lambda found: found[0],
        {"lme4": 2},
    )


def by_group(rng, groups, size, **how):
    table, formula = workers(rng, groups, 10, size, **how), f"y ~ {SLOPES}"

    def ours():
        return regresso.fit(table, formula=formula, by="worker").coefficients["estimate"][1:6]

    def polars_ols():
        import polars_ols  # noqa: F401 (it adds itself to Polars)

        fitted = pl.col("y").least_squares.ols(*SLOPES.split(" + "), add_intercept=True, mode="coefficients")
        found = table.group_by("worker").agg(fitted).sort("worker").unnest("coefficients")
        return found.row(0)[1:6]

    return Race(
        ", ".join([f"{groups:,} groups of {size} rows x 5", *how]),
        {OURS: ours, "polars-ols": polars_ols},
        _distance(ours().to_numpy()),
        {"polars-ols": 10, "one pooled fit": 0.25},
        {"one pooled fit": lambda: regresso.fit(table, formula=formula, folds="none").coefficients},
    )


RACES = {
    "panel-absorbed": lambda rng: absorbed(rng, 100_000, 2000, 20),
    "panel-shuffled": lambda rng: absorbed(rng, 100_000, 2000, 20, shuffled=True),
    "panel-millions": lambda rng: absorbed(rng, 2_000_000, 50_000, 4),
    "panel-poisson": lambda rng: absorbed(rng, 50_000, 1000, 20, counts=True),
    "panel-mixed": lambda rng: mixed(rng, 10_000, 10, 20),
    "panel-by": lambda rng: by_group(rng, 20_000, 100),
    "panel-by-shuffled": lambda rng: by_group(rng, 20_000, 100, shuffled=True),
}
