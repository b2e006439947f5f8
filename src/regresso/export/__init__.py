"""A model as SQL, Python or a workbook."""

import os

from regresso.errors import RegressoError
from regresso.model.contents import Contents


def export(contents: Contents, to: str, path: str | os.PathLike[str] | None, table: str) -> str | None:
    raise RegressoError(f"Export to `{to}` is not available yet.")
