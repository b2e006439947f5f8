"""A real browser, for the tests of what a page does."""

import shutil
from contextlib import contextmanager

import numpy as np
import pytest

LAPTOP, PHONE = {"width": 1280, "height": 800}, {"width": 360, "height": 740}

# Emulating a graphics card would only take time.
ARGUMENTS = ["--disable-gpu", "--disable-software-rasterizer"]
# By how many pixels the page, or any table in it, is too wide.
OVERFLOW = """Math.max(...[document.documentElement, ...document.querySelectorAll(".listing")].map(
  part => part.scrollWidth - part.clientWidth))"""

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


class Browser:
    """It keeps a tab for each set of options, as a new one starts a process and loads the fonts again."""

    def __init__(self, launched):
        self.launched, self.tabs, self.problems, self.address = launched, {}, [], ""

    def tab(self, **options):
        if (key := repr(options)) not in self.tabs:
            self.tabs[key] = page = self.launched.new_page(viewport=LAPTOP, **options)
            for event in ("console", "pageerror", "dialog"):
                page.on(event, lambda problem: self.problems.append(str(problem)))
            page.on("request", lambda asked: asked.url == self.address or self.problems.append(asked.url))
        return self.tabs[key]


@contextmanager
def chromium():
    api = pytest.importorskip("playwright.sync_api", reason="Playwright is not installed")
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("there is no Chromium on the PATH")
    with api.sync_playwright() as playwright:
        launched = playwright.chromium.launch(executable_path=program, args=ARGUMENTS)
        yield Browser(launched)
        launched.close()


@contextmanager
def opened(browser, path, viewport=None, **options):
    """It checks that the page logs nothing, asks for nothing, and at either width needs no scrolling sideways.

    Without a `viewport`, it opens at whichever width the tab was left at.
    """
    page, browser.problems, browser.address = browser.tab(**options), [], path.as_uri()
    if viewport:
        page.set_viewport_size(viewport)
    page.goto(path.as_uri())
    yield page
    assert page.evaluate(OVERFLOW) <= 0
    page.set_viewport_size(PHONE if page.viewport_size == LAPTOP else LAPTOP)
    assert page.evaluate(OVERFLOW) <= 0
    assert not browser.problems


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
