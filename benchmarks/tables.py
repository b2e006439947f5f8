"""`regresso.fit` on a frame with a text column, against the peer's usual pipeline, which validates nothing."""

from functools import partial

import numpy as np

import regresso
from benchmarks.harness import OURS, Race


def frame(rng, n, levels):
    import pandas as pd

    X, codes = rng.normal(size=(2 * n, 8)), rng.integers(levels, size=2 * n)
    y = (
        X[:, :5] @ [1, 2, 3, 0.5, 0.2]
        + np.sin(2 * X[:, 0])
        + rng.normal(size=levels)[codes]
        + rng.normal(size=2 * n)
    )
    table = pd.DataFrame(X).add_prefix("x").assign(g=[f"g{code}" for code in codes], y=y)
    return table[:n], table[n:]


def wide_frame(rng, n, columns, levels):
    """Ten of the columns matter. They are text if they have `levels`."""
    import pandas as pd

    sizes = np.linspace(1, 0.1, 10)
    if levels:
        codes = rng.integers(levels, size=(columns, n + 2000))
        table = pd.DataFrame(np.char.add("v", codes.T.astype(str)))
        signal = sum(size * rng.normal(size=levels)[own] for size, own in zip(sizes, codes))
    else:
        table = pd.DataFrame(X := rng.normal(size=(n + 2000, columns)))
        signal = 2 * X[:, :10] @ sizes + np.sin(2 * X[:, 0])
    table = pd.concat(
        [table.add_prefix("x"), pd.Series(signal + rng.normal(size=len(table)), name="y")], axis=1
    )
    return table[:n], table[n:]


def peer(model, table, alphas=(0.1, 1.0, 10.0)):
    """The peer's name, and a function that fits it and returns its way to predict."""
    from sklearn import linear_model
    from sklearn.compose import make_column_transformer
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder, StandardScaler

    text = list(table.select_dtypes(exclude="number"))

    def boosted():
        from lightgbm import LGBMRegressor

        def features(rows):
            return rows.drop(columns="y").astype(dict.fromkeys(text, "category"))

        fitted = LGBMRegressor(verbose=-1).fit(features(table), table.y)
        return lambda rows: fitted.predict(features(rows))

    def linear():
        last = {
            "linear": linear_model.LinearRegression,
            "ridge": partial(
                linear_model.RidgeCV, alphas, cv=5 if table[text].nunique().sum() > 100 else None
            ),
            "lasso": partial(linear_model.LassoCV, n_jobs=-1 if table.shape[1] > 100 else None),
        }[model]()
        columns = make_column_transformer(
            (OneHotEncoder(handle_unknown="ignore"), text), remainder=StandardScaler()
        )
        return make_pipeline(columns, last).fit(table.drop(columns="y"), table.y).predict

    return ("LightGBM", boosted) if model == "auto" else ("scikit-learn", linear)


def fit(model, n, levels, rng):
    train, test = frame(rng, n, levels)
    name, other = peer(model, train)
    return Race(
        f"regresso.fit, {model}, {n:,} rows" + f", {levels:,} levels" * (levels > 100),
        {OURS: lambda: regresso.fit(train, "y", model=model).predict, name: other},
        lambda predict: float(np.std(predict(test) - test.y)),
        slack=0.05 if n < 1000 else 0.002,
    )


def wide(model, n, columns, levels, rng):
    """The automatic model is fitted six times to validate it, so LightGBM is too."""
    train, test = wide_frame(rng, n, columns, levels)
    name, other = peer(model, train, np.logspace(-2, 5, 15))
    fits = 6 if model == "auto" else 1
    return Race(
        f"regresso.fit, {model}, {n:,} x {columns:,}" + " text columns" * bool(levels),
        {
            OURS: lambda: regresso.fit(train, "y", model=model).predict,
            name: lambda: [other() for _ in range(fits)][-1],
        },
        lambda predict: float(np.std(predict(test) - test.y)),
        {name: 2},
        slack=0.02,
    )


def predict(model, n, rng):
    train, test = frame(rng, max(n, 10_000), 12)
    name, other = peer(model, train)
    calls = {OURS: regresso.fit(train, "y", model=model).predict, name: other()}
    return Race(
        f"Model.predict, {model}, " + ("one row" if n == 1 else f"{n:,} rows"),
        {name: lambda call=call, rows=test[:n]: (call(rows), call)[1] for name, call in calls.items()},
        lambda call: float(np.std(call(test) - test.y)),
        slack=0.002,
    )


MODELS = ("linear", "ridge", "lasso", "auto")
RACES = {
    **{f"table-{m}-{n}": partial(fit, m, n, 12) for m in MODELS for n in (100, 100_000, 1_000_000)},
    **{f"table-{m}-levels": partial(fit, m, 30_000, 3_000) for m in ("ridge", "lasso")},
    **{f"table-{m}-wide": partial(wide, m, 300, 2_000, 0) for m in ("ridge", "lasso", "auto")},
    **{f"table-{m}-square": partial(wide, m, 3_000, 2_000, 0) for m in ("ridge", "lasso")},
    "table-auto-text": partial(wide, "auto", 3_000, 100, 50),
    **{f"table-predict-{m}-{n}": partial(predict, m, n) for m in ("linear", "auto") for n in (1, 100_000)},
}
