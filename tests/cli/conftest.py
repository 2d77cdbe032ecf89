import shutil
from pathlib import Path
from typing import NamedTuple

import pytest

import betahat as bh
from betahat.cli.main import main


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    for path in Path(bh.datasets.__file__).parent.glob("*.csv"):
        shutil.copy(path, tmp_path)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def run(capfd):
    """The command, in this process."""

    def run(*arguments, status=0):
        try:
            found = main(arguments)
        except SystemExit as stop:
            found = stop.code
        outcome = Outcome(found, *capfd.readouterr())
        assert found == status, outcome.err
        return outcome

    return run
