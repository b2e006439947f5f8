import pytest

from regresso.tables import ReadOptions, open_table


@pytest.fixture
def opened(tmp_path):
    """Opens text or bytes as a file."""

    def opened(content, **options):
        path = tmp_path / "table.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return open_table(path, ReadOptions(**options))

    return opened


@pytest.fixture
def read(opened):
    """Reads every column of such a file."""

    def read(content, *, known=None, numeric=(), **options):
        source = opened(content, **options)
        return source.read(known or source.names, known=known, numeric=numeric)

    return read
