"""GitHub needs a bar in a table's code to be escaped, but Python-Markdown would print the backslash."""

import re

from markdown import Extension, Markdown
from markdown.preprocessors import Preprocessor


class Unescape(Preprocessor):
    def run(self, lines: list[str]) -> list[str]:
        return [
            re.sub(r"`[^`]*`", lambda code: code[0].replace(r"\|", "|"), line) if line[:1] == "|" else line
            for line in lines
        ]


class TableBars(Extension):
    def extendMarkdown(self, md: Markdown) -> None:
        # The low priority runs it after fenced code has been set aside.
        md.preprocessors.register(Unescape(md), "table_bars", 10)
