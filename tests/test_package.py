import ast
import importlib
import inspect
import platform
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


def test_no_fork_hook_is_registered():
    code = (
        "import os, sys\n"
        "os.register_at_fork = lambda **_: print(sys._getframe(1).f_globals['__name__'])\n"
        "import betahat as bh, numpy as np\n"
        "bh.lm('y ~ x', {'x': np.arange(1e5), 'y': np.arange(1e5) % 7})\n"
        "bh.datasets.load('states')"
    )
    assert "betahat" not in subprocess.check_output([sys.executable, "-c", code], text=True)


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="the threshold is glibc's")
def test_the_allocator_still_gives_large_blocks_back():
    code = (
        "import betahat as bh, numpy as np\n"
        "bh.lm('y ~ x', {'x': [1, 2, 3], 'y': [1, 3, 2]})\n"
        "pages = lambda: int(open('/proc/self/statm').read().split()[1])\n"
        "before = pages()\n"
        "blocks = [np.ones(500_000) for _ in range(20)]\n"
        "del blocks[:-1]\n"
        "print((pages() - before) * __import__('mmap').PAGESIZE)"
    )
    assert int(subprocess.check_output([sys.executable, "-c", code])) < 20e6


@pytest.mark.parametrize(
    ("name", "shape"), [("states", (50, 8)), ("titanic", (1309, 4)), ("eustock", (1859, 4))]
)
def test_datasets(name, shape):
    assert bh.datasets.load(name).shape == shape


def test_an_unknown_data_set_lists_the_known_ones():
    with pytest.raises(bh.BetahatError, match="titanic"):
        bh.datasets.load("iris")


def test_type_checkers_see_the_names_that_load_lazily():
    imports = (
        node for node in ast.walk(ast.parse(inspect.getsource(bh))) if isinstance(node, ast.ImportFrom)
    )
    typed = {one.name: node.module for node in imports for one in node.names if one.asname == one.name}
    assert {*typed, "__version__"} == set(dir(bh))
    for name, module in typed.items():
        assert getattr(bh, name) is getattr(importlib.import_module(module), name)
