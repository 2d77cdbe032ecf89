"""docs/api.md names everything public, with its present signature, and nothing else."""

import dataclasses
import inspect
import re
from functools import reduce
from importlib import import_module
from pathlib import Path

import pytest

import betahat as bh
from betahat.data.files.options import ReadOptions

PAGE = (Path(__file__).resolve().parent.parent / "docs" / "api.md").read_text(encoding="utf-8")
MODULES = {name: import_module(f"betahat.{name}") for name in ("datasets", "plot", "report", "sklearn")}
FITS = {
    "lm": bh.LinearFit,
    "glm": bh.GeneralizedLinearFit,
    "penalized": bh.PenalizedFit,
    "nls": bh.NonlinearFit,
    "nnet": bh.NetworkFit,
    "ksmooth": bh.SmoothFit,
}
RESULTS = [bh.Path, bh.CrossValidation, bh.Subsets, bh.Selection]
ESTIMATORS = [bh.sklearn.FormulaRegressor, bh.sklearn.FormulaClassifier]
CLASSES = FITS | {kind.__name__: kind for kind in RESULTS + ESTIMATORS}


def signature(function):
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for name, parameter in inspect.signature(function).parameters.items()
        if name != "self"
    ]
    return str(inspect.Signature(parameters)).replace("'", '"')


def public(module):
    if hasattr(module, "__all__"):
        return module.__all__
    return [
        name
        for name, value in vars(module).items()
        if not name.startswith("_") and getattr(value, "__module__", None) == module.__name__
    ]


def members(kind):
    """Those that betahat defines, leaving out scikit-learn's own interface."""
    names = {field.name for field in dataclasses.fields(kind)} if dataclasses.is_dataclass(kind) else set()
    for base in kind.__mro__:
        if base.__module__.startswith("betahat"):
            names |= set(vars(base))
    return {
        name + (signature(value) if inspect.isfunction(value := getattr(kind, name, None)) else "")
        for name in names
        if not re.fullmatch(r"_.*|[gs]et_params|set_\w+_request", name)
    }


def test_every_public_name_is_there():
    names = {f"bh.{name}" for name in bh.__all__ if name not in MODULES}
    for prefix, module in MODULES.items():
        names |= {f"bh.{prefix}.{name}" for name in public(module)}
    assert names - set(re.findall(r"`(bh\.[\w.]+)[`(]", PAGE)) == set()


@pytest.mark.parametrize("module", ["", *MODULES])
def test_calls_have_their_present_signatures(module):
    prefix = f"bh.{module}." if module else "bh."
    owner = MODULES.get(module, bh)
    written = dict(re.findall(rf"^\| `{re.escape(prefix)}(\w+)(\(.*?\))` \|", PAGE, re.MULTILINE))
    functions = {name for name in public(owner) if inspect.isfunction(getattr(owner, name))}
    assert written == {name: signature(getattr(owner, name)) for name in functions | set(written)}


def test_nothing_named_has_gone():
    for name in re.findall(r"`bh\.([\w.]+)[`(]", PAGE):
        reduce(getattr, name.split("."), bh)


@pytest.mark.parametrize("owner", CLASSES)
def test_members_are_listed_for_the_classes_that_have_them(owner):
    rows = re.findall(r"^\| `(\w+(?:\(.*?\))?)` \| (All|`[\w ]+`) \|", PAGE, re.MULTILINE)
    written = {
        member for member, owners in rows if owner in (FITS if owners == "All" else owners.strip("`").split())
    }
    assert written == members(CLASSES[owner])


def test_options_are_spelled_out():
    assert f"`{signature(ReadOptions)[1:-1]}`" in PAGE
