"""A folder has one subject, which shows in its size."""

from collections import Counter
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize("top", ["src", "tests"])
def test_no_folder_has_over_sixteen_modules(top):
    sizes = Counter(path.parent for path in (ROOT / top).rglob("*.py"))
    assert sizes and max(sizes.values()) <= 16, sizes.most_common(3)
