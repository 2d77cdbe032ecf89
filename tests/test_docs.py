"""The documentation's code runs and draws its pictures, and its links lead somewhere."""

import re
import runpy
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from matplotlib.figure import Figure

ROOT = Path(__file__).resolve().parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLES = sorted(ROOT.glob("examples/*.py"))
GALLERY = runpy.run_path(str(ROOT / "docs/theme/gallery.py"))


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_code_blocks_run_and_draw_the_pictures(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = page.read_text(encoding="utf-8")
    assert len(GALLERY["BLOCK"].findall(text)) == text.count("```python")
    GALLERY["run_examples"](page)
    assert set(GALLERY["pictures_on"](page)) <= {path.name for path in tmp_path.iterdir()}


def test_each_picture_is_on_one_page():
    shown = [name for page in PAGES for name in GALLERY["pictures_on"](page)]
    assert sorted(shown) == sorted(path.name for path in ROOT.glob("docs/gallery/*"))


def test_each_page_is_in_the_navigation_once():
    navigation = (ROOT / "mkdocs.yml").read_text(encoding="utf-8").partition("\nnav:")[2]
    listed = re.findall(r" ([\w-]+\.md)$", navigation, re.MULTILINE)
    assert sorted(listed) == sorted(path.name for path in ROOT.glob("docs/*.md"))


def test_each_models_page_opens_with_a_picture_and_ends_with_its_method():
    navigation = (ROOT / "mkdocs.yml").read_text(encoding="utf-8")
    for name in re.findall(r"\S+\.md", re.search(r"- Models:\n((?: +- \S+\.md\n)+)", navigation)[1]):
        opening, *sections = (ROOT / "docs" / name).read_text(encoding="utf-8").split("\n## ")
        assert "](gallery/" in opening.partition("```python")[2], name
        assert sections[-1].startswith("Method\n"), name


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.+)$", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in headings]


def claims(random, rows=300):
    insured = np.exp(random.uniform(11, 21, rows))
    sizes = insured**0.3 * random.lognormal(4, 1, rows)
    return {"claims": sizes, "sum": insured, "grp": random.integers(1, 5, rows)}


def births(random, rows=400):
    weeks = random.integers(28, 45, rows)
    return {
        "weight": 900 + 3000 / (1 + np.exp((36 - weeks) / 2)) + random.normal(0, 200, rows),
        "gestationalAge": weeks,
        "age": random.uniform(18, 42, rows),
        "alcohol": random.poisson(1, rows),
        "children": random.integers(0, 2, rows),
        "coffee": random.choice([1, 3], rows),
        "smoking": random.choice([1, 3], rows),
    }


# For the scripts whose data is not shipped.
STAND_INS = {"insurance_claims.py": claims, "birth_weight.py": births}


def run(script, monkeypatch, *arguments):
    if script.name in STAND_INS:
        pl.DataFrame(STAND_INS[script.name](np.random.default_rng(1))).write_csv("data.csv")
        arguments = ("data.csv", *arguments)
    monkeypatch.setattr(sys, "argv", [str(script), *arguments])
    runpy.run_path(str(script), run_name="__main__")


@pytest.mark.parametrize("script", EXAMPLES, ids=lambda path: path.name)
def test_examples_print_and_save_figures_only_when_asked(script, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    # Rendering would take most of the time, and the tests of the plots cover it.
    saved = []
    monkeypatch.setattr(Figure, "savefig", lambda _, path: saved.append(path))
    run(script, monkeypatch)
    assert capsys.readouterr().out
    assert not saved
    run(script, monkeypatch, "figures")
    assert {path.parent.name for path in saved} == {"figures"}
