import pytest

from tests.long_tables import SMALL_LIMITS


@pytest.fixture
def small_limits(monkeypatch):
    for module, name, value in SMALL_LIMITS:
        monkeypatch.setattr(module, name, value)
