import ast
import importlib
import inspect
import subprocess
import sys

import pytest

import betahat as bh


def test_a_small_fit_loads_nothing_heavy():
    code = (
        "import sys, betahat as bh\n"
        "bh.lm('Life.Exp ~ ns(Income, 3) + cut(Frost, 6)', bh.datasets.load('states')).summary()\n"
        "print(*sys.modules)"
    )
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert {"numba", "matplotlib"}.isdisjoint(loaded.split())


@pytest.mark.parametrize(
    ("name", "shape"), [("states", (50, 8)), ("titanic", (1309, 4)), ("eustock", (1859, 4))]
)
def test_datasets(name, shape):
    assert bh.datasets.load(name).shape == shape


def test_an_unknown_data_set_lists_the_known_ones():
    with pytest.raises(bh.BetahatError, match="titanic"):
        bh.datasets.load("iris")


def test_type_checkers_see_the_names_that_load_lazily():
    imports = (own for own in ast.walk(ast.parse(inspect.getsource(bh))) if isinstance(own, ast.ImportFrom))
    typed = {one.name: own.module for own in imports for one in own.names if one.asname == one.name}
    assert {*typed, "__version__"} == set(dir(bh))
    for name, module in typed.items():
        assert getattr(bh, name) is getattr(importlib.import_module(module), name)
