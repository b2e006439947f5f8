"""The lasso on a memory-mapped matrix of genotypes: its time, its passes and, on Linux, its memory.

python -m benchmarks.wide_lasso genotypes.i8     # writes the 5 GB file first, if it is missing
"""

import argparse
import threading
import time
from unittest import mock

import numpy as np

import regresso
from benchmarks.wide_ridge import genotypes, watch
from regresso.linear.lasso.pool import Pool


def worst_violation(X, y, alphas, coefs, intercepts):
    """Of the optimality conditions, over every column and penalty, as a share of the penalty."""
    used = np.flatnonzero(coefs.any(axis=1))
    duals = (y[:, None] - X[:, used] @ coefs[used] - intercepts) / (len(y) * alphas)
    worst = 0.0
    for start in range(0, X.shape[1], 500):
        pulls, signs = X[:, start : start + 500].T.astype(float) @ duals, np.sign(coefs[start : start + 500])
        worst = max(worst, (np.abs(pulls - signs) - (signs == 0)).max())
    return worst


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.wide_lasso")
    parser.add_argument("--eps", type=float, default=0.01)
    parser.add_argument("--cv", type=int, help="run LassoCV with this many folds, in place of the path")
    X, options = genotypes(parser)
    n, p = X.shape
    rng, peaks, passes = np.random.default_rng(1), {"RssAnon": 0, "VmHWM": 0}, []
    threading.Thread(target=watch, args=(peaks,), daemon=True).start()
    truth = regresso.Lasso()
    truth.coef_, truth.intercept_, truth.n_features_in_ = np.zeros(p), 0.0, p
    truth.coef_[rng.choice(p, 50, replace=False)] = rng.standard_normal(50)
    started = time.perf_counter()
    y = truth.predict(X)
    print(f"predict {time.perf_counter() - started:.1f} s")
    y += rng.standard_normal(n) * y.std() / 3

    def timed(pool, *arguments, refresh=Pool.refresh):
        started = time.perf_counter()
        refresh(pool, *arguments)
        passes.append(time.perf_counter() - started)

    started = time.perf_counter()
    with mock.patch.object(Pool, "refresh", timed):
        if options.cv:
            model = regresso.LassoCV(cv=options.cv, eps=options.eps).fit(X, y)
            alphas, coefs, intercepts = np.array([model.alpha_]), model.coef_[:, None], model.intercept_
        else:
            alphas, coefs, _, intercepts = regresso.lasso_path(X, y, eps=options.eps, fit_intercept=True)
    print(
        f"fit {time.perf_counter() - started:.1f} s, of which {len(passes)} passes took {sum(passes):.1f} s"
    )
    print(f"{np.count_nonzero(coefs[:, -1]):,} columns in the last fit")
    print(
        f"peak anonymous memory {peaks['RssAnon'] / 1e9:.2f} GB, peak resident {peaks['VmHWM'] / 1e9:.2f} GB"
    )
    print(f"worst violation {worst_violation(X, y, alphas, coefs, intercepts):.1e}")


if __name__ == "__main__":
    main()
