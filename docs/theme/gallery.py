"""Redraw the manual's pictures by running its examples: python docs/theme/gallery.py [PAGE.md ...]

A page that shows gallery/NAME.png saves a figure as NAME.png in one of its blocks of code.
"""

import contextlib
import io
import re
import sys
import tempfile
from pathlib import Path

from PIL import Image

DOCS = Path(__file__).resolve().parent.parent
BLOCK = re.compile(r"^```python\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def pictures_on(page: Path) -> list[str]:
    return re.findall(r"\]\(gallery/([\w.-]+)\)", page.read_text(encoding="utf-8"))


def run_examples(page: Path) -> None:
    text = page.read_text(encoding="utf-8")
    namespace = {"__name__": "__main__"}
    for block in BLOCK.finditer(text):
        # The padding makes a traceback give the line's number in the page.
        padding = "\n" * text.count("\n", 0, block.start(1))
        exec(compile(padding + block[1], str(page), "exec"), namespace)


def redraw(page: Path) -> None:
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        with contextlib.redirect_stdout(io.StringIO()):
            run_examples(page)
        for name in pictures_on(page):
            # A palette makes the file a third of the size.
            with Image.open(name) as picture:
                picture.convert("RGB").quantize(method=Image.Quantize.MAXCOVERAGE).save(
                    DOCS / "gallery" / name, optimize=True
                )
            print(f"{page.name}: {name}")


if __name__ == "__main__":
    for page in [DOCS / Path(name).name for name in sys.argv[1:]] or sorted(DOCS.glob("*.md")):
        if pictures_on(page):
            redraw(page)
