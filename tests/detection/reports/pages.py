"""Read a report as a browser would, insisting that it is inert and self-contained."""

import base64
from html.parser import HTMLParser
from types import SimpleNamespace
from xml.etree import ElementTree


def read_page(path):
    """Return its `text`, the text of each of its `plots`, and its `photos` as bytes."""
    pieces, plots, photos = [], [], []

    class Reader(HTMLParser):
        def handle_starttag(self, tag, attributes):
            attributes = dict(attributes)
            assert tag not in ("script", "link", "iframe")
            assert "href" not in attributes
            if "src" in attributes:
                kind, _, encoded = attributes["src"].partition(";base64,")
                content = base64.b64decode(encoded)
                if kind == "data:image/svg+xml":
                    plots.append(" ".join(ElementTree.fromstring(content).itertext()))
                else:
                    assert kind == "data:image/jpeg"
                    photos.append(content)

        def handle_data(self, text):
            pieces.append(text if self.lasttag not in ("style", "title") else "")

    Reader().feed(path.read_text(encoding="utf-8"))
    return SimpleNamespace(text=" ".join("".join(pieces).split()), plots=plots, photos=photos)
