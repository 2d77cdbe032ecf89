"""Every public function and method names its parameters and its result, and has an example that runs."""

import doctest
import inspect
import re

import numpy as np
import pytest

import betahat as bh


def documented():
    found = {}
    for module in (bh, bh.datasets, bh.plot, bh.report, bh.sklearn):
        for name in module.__all__:
            member = getattr(module, name)
            if inspect.isfunction(member):
                found[member] = f"{module.__name__}.{name}"
            elif inspect.isclass(member) and not issubclass(member, BaseException):
                for key, method in inspect.getmembers(member, inspect.isfunction):
                    if not key.startswith("_") and method.__module__.startswith("betahat") and method.__doc__:
                        found.setdefault(method, f"{name}.{key}")
                    elif not key.startswith("_") and method.__module__.startswith("betahat"):
                        assert inspect.getdoc(method), f"{name}.{key} has no docstring"
    return [pytest.param(function, id=name) for function, name in found.items()]


@pytest.mark.parametrize("function", documented())
def test_help(function, tmp_path, monkeypatch):
    text, signature = inspect.getdoc(function), inspect.signature(function)
    lacking = [name for name in signature.parameters if not re.search(rf"^ +\**{name}:", text, re.M)]
    assert lacking in ([], ["self"])
    assert "Returns:" in text or signature.return_annotation in (None, "None")
    monkeypatch.chdir(tmp_path)
    example = doctest.DocTestParser().get_doctest(text, {"bh": bh, "np": np}, function.__name__, None, 0)
    failed, attempted = doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE).run(example)
    assert attempted
    assert not failed
