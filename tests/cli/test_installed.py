"""The installed program, in a shell."""

import json
import os
import re
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import betahat as bh
from betahat.cli.arguments import COMMANDS, command_parser
from betahat.models.registry import FITS

pytestmark = pytest.mark.skipif(os.name != "posix", reason="uses a POSIX shell")
ROOT = Path(__file__).resolve().parents[2]
PROGRAMS = str(Path(sys.executable).parent)


def shell(command):
    environment = os.environ | {"PATH": PROGRAMS + os.pathsep + os.environ["PATH"]}
    return subprocess.run(
        ["bash", "-ec", command], env=environment, capture_output=True, text=True, timeout=120, check=False
    )


def test_pipes_in_and_out():
    done = shell('gzip < states.csv | betahat fit - "Life.Exp ~ Murder" --json --save m.json')
    assert json.loads(done.stdout)["coefficients"][1]["estimate"] == pytest.approx(-0.283947, rel=1e-5)
    pl.DataFrame({"Murder": np.arange(100_000)}).write_csv("many.csv")
    done = shell("betahat predict m.json <(cat many.csv) | head -1")
    assert (done.stdout, done.stderr) == ("Murder,fit\n", "")


@pytest.mark.parametrize(
    ("command", "status", "message"),
    [
        ("printf 'y,x\\n1,2\\n3\\n' | betahat fit - y~x", 1, "betahat: error: In standard input, line 3"),
        ("betahat fit states.csv", 2, "usage: betahat fit DATA FORMULA"),
        ("python -m betahat fit states.csv 'Life.Exp ~ ('", 1, "betahat: error:"),
    ],
)
def test_a_fault_is_one_message(command, status, message):
    done = shell(command)
    assert (done.returncode, done.stdout) == (status, "")
    assert done.stderr.startswith(message)
    assert "Traceback" not in done.stderr


def test_output_redirected_onto_the_input_is_refused():
    bh.lm("Life.Exp ~ Murder", "states.csv").save("m.json")
    before = Path("states.csv").read_bytes()
    assert shell("betahat predict m.json states.csv >> states.csv").returncode == 1
    assert Path("states.csv").read_bytes() == before


def test_an_interruption_is_quiet():
    os.mkfifo("pipe")
    command = [os.path.join(PROGRAMS, "betahat"), "fit", "pipe", "y ~ x"]
    with subprocess.Popen(
        command, stderr=subprocess.PIPE, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    ) as process:
        with open("pipe", "w"):  # Returns once the program is reading.
            process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=60)[1] == b""
    assert process.returncode == 130


def commands_in(page):
    blocks = re.findall(r"^```sh\n(.*?)^```$", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)
    return "".join(block for block in blocks if re.search(r"^betahat ", block, re.MULTILINE))


PAGES = [page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))) if commands_in(page)]


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_the_manuals_commands_run(page):
    os.symlink(ROOT / "src", "src")
    done = shell(commands_in(page))
    assert (done.returncode, done.stderr) == (0, "")


def test_the_examples_in_the_help_are_well_formed():
    for name in COMMANDS:
        parser = command_parser(name, FITS)
        for line in parser.epilog.splitlines()[1:]:
            assert shlex.split(line)[:2] == ["betahat", name]
            assert parser.parse_args(shlex.split(line)[2:]).data
