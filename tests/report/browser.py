"""A real browser, for the tests of what a page does."""

import shutil
from contextlib import contextmanager

import numpy as np
import pytest

LAPTOP, PHONE = {"width": 1280, "height": 800}, {"width": 360, "height": 740}

# Fills the inputs as a reader would, by their labels and by the text of their options, and reads the answer.
ASK = """rows => rows.map(row => {
  const form = document.getElementById("what-if");
  for (const label of form.querySelectorAll("label")) {
    const input = label.control, text = row[label.querySelector("b").textContent];
    const option = [...input.options ?? []].find(option => option.textContent === text);
    input.value = text === null ? "" : input.options ? option?.value ?? "other" : text;
  }
  form.dispatchEvent(new Event("input"));
  const shares = [...form.querySelectorAll("[data-share]")].map(amount => +amount.dataset.share);
  const moved = shares.length ? shares.reduce((sum, share) => sum + share) : NaN;
  return [form.dataset.prediction, form.dataset.lower, form.dataset.upper, moved].map(String);
})"""


@contextmanager
def chromium():
    api = pytest.importorskip("playwright.sync_api", reason="Playwright is not installed")
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("there is no Chromium on the PATH")
    with api.sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program)
        yield browser
        browser.close()


@contextmanager
def opened(browser, path, viewport=LAPTOP, **options):
    """It checks that the page logs nothing, asks for nothing, and at either width needs no scrolling sideways."""
    page, problems = browser.new_page(viewport=viewport, **options), []
    for event in ("console", "pageerror", "dialog"):
        page.on(event, lambda problem: problems.append(str(problem)))
    page.on("request", lambda request: request.url == path.as_uri() or problems.append(request.url))
    page.goto(path.as_uri())
    yield page
    for size in (LAPTOP, PHONE):
        page.set_viewport_size(size)
        assert page.evaluate("document.documentElement.scrollWidth") <= size["width"]
    page.close()
    assert not problems


def _typed(value):
    if value is None or value != value:
        return None
    if hasattr(value, "isoformat"):
        return value.isoformat()[:23]
    return (
        str(value).lower()
        if isinstance(value, bool)
        else value
        if isinstance(value, str)
        else repr(value).removesuffix(".0")
    )


def answers(page, table):
    """For each row of a frame: the panel's prediction, its bounds, and the sum of what is said to have moved it."""
    rows = [{name: _typed(value) for name, value in row.items()} for row in table.to_dicts()]
    return np.array(page.evaluate(ASK, rows), dtype=float).T
