"""Running contenders side by side, checking their answers and printing ratios."""

import shutil
import subprocess
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

OURS = "regresso"
SECONDS_PER_CONTENDER = 1.5


class Unavailable(Exception):
    """A peer is not installed."""


@dataclass
class Timed:
    """The result of a contender that runs in another process and times itself."""

    seconds: float
    answer: object


@dataclass
class Race:
    """`contenders` maps names to calls, and `loss` maps what a call returns to a number: lower is better.

    `targets` maps a peer's name, or "fastest", to the ratio of its time to ours that we aim for. A floor is
    timed but has no answer. Our loss may exceed the best peer's by the share `slack`.
    """

    title: str
    contenders: dict[str, Callable]
    loss: Callable
    targets: dict[str, float] = field(default_factory=dict)
    floors: dict[str, Callable] = field(default_factory=dict)
    slack: float = 1e-9
    memory: tuple[int, float] | None = None  # The input's bytes, and the share of them that we may allocate.


def measure(call):
    """The best time of a few runs after one warm-up, and the answer."""
    time.sleep(0.2)  # Let the last contender's BLAS threads stop spinning.
    answer = call()
    if isinstance(answer, Timed):
        return answer.seconds, answer.answer
    times = []
    while sum(times) < SECONDS_PER_CONTENDER and len(times) < 200:
        start = time.perf_counter()
        answer = call()
        times.append(time.perf_counter() - start)
    return min(times), answer


def run(race):
    """Print the race. Return each contender's seconds, and whether our answer was at least as good as every peer's."""
    print(f"\n{race.title}", flush=True)
    seconds, losses = {}, {}
    for name, call in {**race.contenders, **race.floors}.items():
        try:
            seconds[name], answer = measure(call)
        except (ImportError, Unavailable):
            print(f"  {name:34} not installed")
            continue
        if name in race.contenders:
            losses[name] = race.loss(answer)
        loss = f"  loss {losses[name]:.10g}" if name in losses else ""
        print(f"  {name:34} {seconds[name]:9.4f} s {seconds[name] / seconds[OURS]:7.2f}x{loss}", flush=True)
    peers = [name for name in losses if name != OURS]
    if peers:
        seconds["fastest"] = min(seconds[name] for name in peers)
    for name, target in race.targets.items():
        if name in seconds:
            ratio = seconds[name] / seconds[OURS]
            print(
                f"  target {target:.3g}x against {name}: {ratio:.2f}x, {'met' if ratio >= target else 'MISSED'}"
            )
    if race.memory:
        size, allowed = race.memory
        share = peak_bytes(race.contenders[OURS]) / size
        print(
            f"  target memory under {allowed:.0%} of X: {share:.1%}, {'met' if share < allowed else 'MISSED'}"
        )
    best = min((losses[name] for name in peers), default=losses[OURS])
    right = losses[OURS] <= best + race.slack * abs(best)
    print("  answer at least as good as the peers'" if right else "  ANSWER WORSE than a peer's")
    return {"title": race.title, "seconds": {name: seconds[name] for name in losses}, "right": bool(right)}


def peak_bytes(call):
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def in_r(package, timed, answer, setup="", **arrays):
    """Run `timed` in R, after one warm-up, as `fit`; `answer` is a numeric expression of `fit`."""
    if not shutil.which("Rscript"):
        raise Unavailable
    with tempfile.TemporaryDirectory() as folder:
        lines = [f"if (!suppressMessages(require({package}))) quit(status = 3)"]
        for name, array in arrays.items():
            np.asarray(array, dtype=float).T.tofile(Path(folder, name))
            read = f'readBin("{name}", "double", {array.size})'
            lines.append(f"{name} <- " + (read if array.ndim == 1 else f"matrix({read}, {len(array)})"))
        lines += [setup, f"fit <- {timed}", f"seconds <- system.time(fit <- {timed})[['elapsed']]"]
        lines.append(f'writeBin(as.double(c(seconds, {answer})), "out")')
        done = subprocess.run(["Rscript", "-e", "\n".join(lines)], cwd=folder, capture_output=True, text=True)
        if done.returncode == 3:
            raise Unavailable
        if done.returncode:
            raise RuntimeError(done.stderr)
        out = np.fromfile(Path(folder, "out"))
    return Timed(out[0], out[1:])


def correlated(rng, n, p, true=None):
    """Gaussian columns with pairwise correlation 0.5, and noise at a third of the signal."""
    X = rng.standard_normal((n, p))
    X += rng.standard_normal((n, 1))
    X *= 0.5**0.5
    coef = rng.standard_normal(p) * (np.arange(p) < (true or p))
    signal = X @ coef
    return X, signal + rng.standard_normal(n) * signal.std() / 3
