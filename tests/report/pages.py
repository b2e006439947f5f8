"""Reading a report as a browser would."""

from html.parser import HTMLParser

LAYOUT = (
    "html head meta link title style body header main footer section div figure figcaption details summary"
)
CONTENT = "span p h1 h2 h3 b i code pre ul li svg path text table thead tbody tr th td"
PANEL = "form fieldset label input select option button script"
TAGS = {*LAYOUT.split(), *CONTENT.split(), *PANEL.split()}


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.html, self.open, self.tags, self.attributes, self.text = html, [], [], [], ""
        self.feed(html)
        assert not self.open and set(self.tags) <= TAGS
        assert not [name for name, _ in self.attributes if name == "src" or name.startswith("on")]
        assert {value for name, value in self.attributes if name == "href"} <= {"data:,"}
        assert self.tags.count("script") <= 2
        assert not [
            value for name, value in self.attributes if name == "d" and ("nan" in value or "inf" in value)
        ]

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes += attributes
        self.open += [tag] * (tag not in ("meta", "link", "input"))

    def handle_endtag(self, tag):
        assert self.open.pop() == tag

    def handle_data(self, data):
        self.text += data.replace("\u00a0", " ") if not {"style", "script"} & set(self.open) else ""


def report(model, folder):
    model.report(folder / "report.html")
    return Page((folder / "report.html").read_text("utf-8"))
