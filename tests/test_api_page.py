"""docs/api.md is what the present code gives."""

import runpy
from pathlib import Path


def test_the_page_is_up_to_date():
    script = runpy.run_path(str(Path(__file__).resolve().parent.parent / "docs" / "make_api.py"))
    assert script["PATH"].read_text(encoding="utf-8") == script["page"](), "Run make api."
