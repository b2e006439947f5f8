"""Where the tests find their inputs."""

from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
REFERENCE = ROOT.parent / "shared" / "data"


def reference(name):
    """The path of a reference file, which is not ours to ship; the test skips where it is absent."""
    path = REFERENCE / name
    if not path.exists():
        pytest.skip(f"reference data ../shared/data/{name} is absent")
    return path
