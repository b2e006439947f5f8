"""Least squares on a GPU, against `torch.linalg.lstsq` and the device's own `X.T @ X`.

There are races only where PyTorch is installed and sees a GPU. REGRESSO_DEVICE names another device, such as `cpu`.
"""

import os
from functools import partial
from importlib.util import find_spec

import numpy as np

import regresso
from benchmarks.harness import OURS, Race, correlated

LSTSQ = "torch.linalg.lstsq"


def chosen_device():
    if not find_spec("torch"):
        return None
    import torch

    return os.environ.get("REGRESSO_DEVICE", "cuda" if torch.cuda.is_available() else None)


def least_squares(device, n, p, rng):
    import torch

    X, y = correlated(rng, n, p)
    local, targets = torch.tensor(X, device=device), torch.tensor(y, device=device)
    with_ones = torch.column_stack([local, torch.ones_like(targets)])

    def ours():
        model = regresso.LinearRegression().fit(local, targets)
        return np.append(model.coef_.cpu().numpy(), float(model.intercept_))

    # Each call reads a result on the host, and so waits for the device to finish.
    return Race(
        f"Least squares on {device}, {n:,} x {p:,}",
        {OURS: ours, LSTSQ: lambda: torch.linalg.lstsq(with_ones, targets[:, None])[0].cpu().numpy()[:, 0]},
        lambda found: np.mean((y - X @ found[:-1] - found[-1]) ** 2),
        {LSTSQ: 2, "X.T @ X": 1 / 1.3},
        {"X.T @ X": lambda: float((local.T @ local)[0, 0])},
    )


SHAPES = {"gpu-long": (10_000_000, 10), "gpu-large": (2_000_000, 100), "gpu-broad": (500_000, 1000)}
DEVICE = chosen_device()
RACES = {name: partial(least_squares, DEVICE, *shape) for name, shape in SHAPES.items() if DEVICE}
