"""A model as a page."""

import os
from html import escape

from regresso.files import replacing
from regresso.model.contents import Contents
from regresso.model.summary import summarise


def notebook_html(contents: Contents) -> str:
    return f"<pre>{escape(summarise(contents))}</pre>"


def write_report(contents: Contents, path: str | os.PathLike[str]) -> None:
    with replacing(path) as stream:
        stream.write(f'<!doctype html><meta charset="utf-8">{notebook_html(contents)}'.encode())
