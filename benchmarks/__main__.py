"""Every module here with a `RACES` dictionary adds races: a name, and a function from a generator to a `Race`."""

import argparse
import importlib
import json
import pkgutil
import sys
from pathlib import Path

import numpy as np

import benchmarks
from benchmarks.harness import run

names = [module.name for module in pkgutil.iter_modules(benchmarks.__path__) if module.name != "__main__"]
modules = [importlib.import_module(f"benchmarks.{name}") for name in names]
races = {name: build for module in modules for name, build in getattr(module, "RACES", {}).items()}

parser = argparse.ArgumentParser(prog="python -m benchmarks", epilog="races: " + ", ".join(races))
parser.add_argument("prefixes", nargs="*", help="run only the races whose names start with one of these")
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--record", type=Path, help="update these races in a JSON file of results")
options = parser.parse_args()
chosen = [name for name in races if name.startswith(tuple(options.prefixes) or "")]
if not chosen:
    parser.error("no race matches; choose from " + ", ".join(races))
results = {}
for name in chosen:
    results[name] = run(races[name](np.random.default_rng(options.seed)))
    if options.record:
        earlier = json.loads(options.record.read_text()) if options.record.exists() else {}
        options.record.write_text(json.dumps(earlier | results, indent=1) + "\n")
sys.exit(0 if all(result["right"] for result in results.values()) else 1)
