import itertools

import numpy as np
import pytest
from r_answers import Answers, Session

pytest.register_assert_rewrite("support", "streams.sample_data")


def pytest_addoption(parser):
    parser.addoption("--ask-r", action="store_true", help="ask Rscript for R's answers, and store them")


@pytest.fixture(scope="session")
def r_session(request):
    session = Session() if request.config.getoption("--ask-r") else None
    yield session
    if session:
        session.close()


@pytest.fixture(scope="module")
def r(request, r_session):
    """Gives R's value for a string of R code. See `r_answers`."""
    answers = Answers(f"{request.path.parent.name}.{request.path.stem.removeprefix('test_')}", r_session)
    yield answers
    if r_session:
        answers.save()


@pytest.fixture(autouse=True)
def _kernels_switch_together(monkeypatch):
    """So that `Kernel.seconds_uncompiled` alone decides how they run."""
    monkeypatch.setattr("betahat.support.jit.SECONDS_EACH", 0.0)


@pytest.fixture(autouse=True)
def _repeatable(monkeypatch):
    """Calls without a seed still differ from each other, but are the same in every run."""
    original, seeds = np.random.default_rng, itertools.count()
    monkeypatch.setattr(
        np.random, "default_rng", lambda seed=None: original(next(seeds) if seed is None else seed)
    )
