"""Every module here with a `RACES` dictionary adds races: a name, and a function from a generator to a `Race`."""

import argparse
import importlib
import pkgutil
import sys

import numpy as np

import benchmarks
from benchmarks.harness import run

names = [module.name for module in pkgutil.iter_modules(benchmarks.__path__) if module.name != "__main__"]
modules = [importlib.import_module(f"benchmarks.{name}") for name in names]
races = {name: build for module in modules for name, build in getattr(module, "RACES", {}).items()}

parser = argparse.ArgumentParser(prog="python -m benchmarks", epilog="races: " + ", ".join(races))
parser.add_argument("prefixes", nargs="*", help="run only the races whose names start with one of these")
parser.add_argument("--seed", type=int, default=0)
options = parser.parse_args()
chosen = [build for name, build in races.items() if name.startswith(tuple(options.prefixes) or "")]
if not chosen:
    parser.error("no race matches; choose from " + ", ".join(races))
answers = [run(build(np.random.default_rng(options.seed))) for build in chosen]
sys.exit(0 if all(answers) else 1)
