"""A saved model that was changed, checksum and all, is refused or is safe to use."""

import os
from random import Random

import numpy as np
import pytest
from robustness.mutations import kept, mutate, use, write
from saving.examples import ENV, MODELS

import betahat as bh
from betahat.support.jit import Kernel


@pytest.mark.filterwarnings("ignore::betahat.BetahatWarning", "ignore::RuntimeWarning")
@pytest.mark.parametrize("name", MODELS)
def test_random_changes(name, tmp_path, monkeypatch):
    # Uncompiled, a kernel raises IndexError where it would read out of bounds.
    monkeypatch.setattr(Kernel, "seconds_uncompiled", -np.inf)
    random, refused = Random(name), 0
    for _ in range(30):
        mutate(content := kept(name), random)
        try:
            model = bh.load(write(content, tmp_path / "model.json"), ENV)
        except bh.BetahatError:
            refused += 1
        else:
            use(model, tmp_path)
    assert 0 < refused < 30


def constant(*values):
    return {"type": "constant", "value": {"type": "numbers", "values": values}}


X = {"type": "column", "name": "x", "kind": "number"}


@pytest.mark.parametrize(
    ("function", "arguments", "names"),
    [
        ("log", [X], ["y"]),
        ("log", [X, X], ["x", "x"]),
        ("log", [X], ["x", "base"]),
        ("*", [X], ["x"]),
        ("*", [X, constant(1, 2)], ["x", "y"]),
        ("*", [constant(1), constant(2)], ["x", "y"]),
        ("sum", [X, X], ["+", "*"]),
        ("cbind", [], []),
    ],
)
def test_a_call_that_no_formula_makes(function, arguments, names, tmp_path):
    content = kept("ksmooth")
    content["design"]["variables"][0]["plan"] |= {
        "function": function,
        "arguments": arguments,
        "names": names,
    }
    with pytest.raises(bh.BetahatError, match="damaged"):
        bh.load(write(content, tmp_path / "model.json"))


def test_a_factor_cannot_take_its_codes_from_a_basis(tmp_path):
    spline, factor, *_ = (content := kept("lm"))["design"]["variables"]
    factor["plan"] = spline["plan"]
    with pytest.raises(bh.BetahatError, match="two different bases"):
        bh.load(write(content, tmp_path / "model.json"))


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="the system has no named pipes")
def test_a_pipe_is_not_waited_for(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(bh.BetahatError, match="a pipe"):
        bh.load(tmp_path / "pipe")
