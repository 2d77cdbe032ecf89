"""A report read back as its user sees it."""

from base64 import b64decode
from html.parser import HTMLParser
from xml.etree import ElementTree

import betahat.report


class Page(HTMLParser):
    """`text`, `tables` and `pictures` are by the id of their section. A picture is the list of its words."""

    def __init__(self, result, **options):
        super().__init__()
        self.html = betahat.report.page(result, **options)
        self.tags, self.text, self.tables, self.pictures = [], {}, {}, {}
        self._section, self._cell = "", None
        self.feed(self.html)

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, attrs := dict(attrs)))
        if tag == "section":
            self._section = attrs["id"]
        elif tag == "table":
            self.tables.setdefault(self._section, []).append([])
        elif tag == "tr":
            self.tables[self._section][-1].append([])
        elif tag in ("th", "td"):
            self._cell = ""
        elif tag == "img":
            root = ElementTree.fromstring(b64decode(attrs["src"].partition(",")[2]))
            words = [node.text for node in root.findall(".//{*}text")]
            self.pictures.setdefault(self._section, []).append(words)

    def handle_endtag(self, tag):
        if tag in ("th", "td"):
            self.tables[self._section][-1][-1].append(self._cell)
            self._cell = None

    def handle_data(self, data):
        self.text[self._section] = self.text.get(self._section, "") + data
        if self._cell is not None:
            self._cell += data

    def column(self, section, heading):
        header, *rows = next(table for table in self.tables[section] if heading in table[0])
        return [row[header.index(heading)] for row in rows]

    def numbers(self, section, heading):
        return [float(cell.replace(",", "").replace("−", "-")) for cell in self.column(section, heading)]
