"""The templates, and the ways in which text, charts and scripts enter them."""

import base64
import hashlib
import re
from functools import cache
from importlib.resources import files

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from regresso.errors import printable
from regresso.report.svg import picture


def _prose(text: str) -> Markup:
    """Escaped, with what stands between backticks set as a name."""
    return Markup(re.sub("`([^`]+)`", r"<code>\1</code>", str(escape(printable(text)))))


@cache
def templates() -> Environment:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    environment.filters |= {"prose": _prose, "picture": picture}
    return environment


def source(name: str) -> str:
    """One of the scripts among the templates."""
    return (files(__package__) / "templates" / name).read_text("utf-8")


def script_of(*parts: str) -> dict[str, Markup]:
    """A page's one `script`, and the `policy` that lets it run and nothing else. The parts hold no user's text."""
    script = "\n".join(['"use strict";', *parts])
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = f"default-src 'none'; style-src 'unsafe-inline'; img-src data:; script-src 'sha256-{digest}'"
    return {"script": Markup(script), "policy": Markup(policy)}
