"""`RidgeCV` on a memory-mapped matrix of genotypes: its time and, on Linux, its memory.

python -m benchmarks.wide_ridge genotypes.i8     # writes the 5 GB file first, if it is missing
"""

import argparse
import threading
import time
from pathlib import Path

import numpy as np

import regresso


def write_genotypes(path, n, p):
    """Each value is the sum of two alleles, whose frequency differs by column."""
    rng, unfinished = np.random.default_rng(0), path.with_suffix(".part")
    limits = rng.integers(8, 128, p, dtype=np.uint8)
    with unfinished.open("wb") as file:
        for _ in range(n):
            alleles = rng.bit_generator.random_raw(p // 4 + 1).view(np.uint8)[: 2 * p].reshape(2, p) < limits
            file.write(np.add(*alleles.view(np.int8)))
    unfinished.rename(path)


def watch(peaks):
    while Path("/proc/self/status").exists():
        fields = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
        for name in peaks:
            peaks[name] = max(peaks[name], int(fields[name].split()[0]) * 1024)
        time.sleep(0.02)


def genotypes(parser):
    """Add the file's arguments to `parser`. Return the mapped matrix, and all the options."""
    parser.add_argument("path", type=Path)
    parser.add_argument("--rows", type=int, default=2504)
    parser.add_argument("--columns", type=int, default=2_000_000)
    parser.add_argument("--order", choices="CF", default="C")
    options = parser.parse_args()
    shape = options.rows, options.columns
    if not options.path.exists():
        write_genotypes(options.path, *shape)
    return np.memmap(options.path, np.int8, "r", shape=shape, order=options.order), options


def main():
    X = genotypes(argparse.ArgumentParser(prog="python -m benchmarks.wide_ridge"))[0]
    n, p = X.shape
    rng, peaks = np.random.default_rng(1), {"RssAnon": 0, "VmHWM": 0}
    truth = regresso.Ridge()
    truth.coef_, truth.intercept_ = rng.standard_normal(p) / p**0.5, 0.0
    threading.Thread(target=watch, args=(peaks,), daemon=True).start()
    started = time.perf_counter()
    y = truth.predict(X)
    predicted = time.perf_counter()
    y += rng.standard_normal(n) * y.std() / 3
    model = regresso.RidgeCV(np.geomspace(1e-3, 100, 50) * p).fit(X, y)
    print(f"fit {time.perf_counter() - predicted:.1f} s, predict {predicted - started:.1f} s")
    print(
        f"peak anonymous memory {peaks['RssAnon'] / 1e9:.2f} GB, peak resident {peaks['VmHWM'] / 1e9:.2f} GB"
    )
    # At the minimum, `X.T @ residuals` equals `alpha * coef`.
    residuals, some = y - model.predict(X), slice(p // 2, p // 2 + 1000)
    gradient = residuals @ X[:, some]
    error = np.abs(gradient - model.alpha_ * model.coef_[some]).max() / np.abs(gradient).max()
    print(f"alpha {model.alpha_:.3g}, relative gradient on 1,000 columns {error:.1e}")


if __name__ == "__main__":
    main()
