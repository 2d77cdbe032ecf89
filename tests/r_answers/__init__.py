"""R's answers, stored so that the tests do not need R.

A test asks the `r` fixture for the value of some R code:

    def test_coefficients(r):
        assert_close(bh.lm("y ~ x", DATA).coef, r("coef(lm(y ~ x, d))"))

The answer comes from `stored/`, which has a file for each test module and a line for each piece of
code. `pytest --ask-r tests/models/test_lm.py` asks the `Rscript` on the PATH instead, and stores what it
says. `python tests/r_answers/regenerate.py` starts afresh, which also drops answers that no test wants.
`session.R` has the names that the code may use.
"""

import json
import subprocess
from pathlib import Path

import numpy as np
import polars as pl

HERE = Path(__file__).parent
_ROWS = pl.read_csv(HERE / "synthetic.csv", null_values="NA")
# R knows these as `d` and `new`.
DATA, NEW = _ROWS[:60], _ROWS[60:]


def digest(matrix):
    """Three weighted sums of each column, which stand in for its values. R has the same function."""
    matrix = np.asarray(matrix, dtype=float)
    return np.sin(np.outer([1, 2, 3], np.arange(1, len(matrix) + 1))) @ matrix


class Session:
    """A running R."""

    def __init__(self):
        self._process = subprocess.Popen(
            ["Rscript", "session.R"],
            cwd=HERE,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            encoding="utf-8",
        )

    def ask(self, code):
        print(json.dumps(code), file=self._process.stdin, flush=True)
        reply = json.loads(self._process.stdout.readline())
        if "error" in reply:
            raise RuntimeError(f"R cannot answer {code}: {reply['error']}")
        return reply["value"]

    def close(self):
        self._process.communicate()


class Answers:
    """The answers for one test module."""

    def __init__(self, name, session=None):
        self._path = HERE / "stored" / f"{name}.json"
        self._session = session
        self._known = json.loads(self._path.read_text("utf-8")) if self._path.exists() else {}

    def __call__(self, code):
        if self._session:
            self._known[code] = self._session.ask(code)
        if code not in self._known:
            raise LookupError(f"No answer is stored for {code}. Run this test once with --ask-r.")
        return self._known[code]

    def save(self):
        lines = (
            json.dumps({code: value}, ensure_ascii=False, separators=(",", ":"))[1:-1]
            for code, value in sorted(self._known.items())
        )
        self._path.write_text("{\n" + ",\n".join(lines) + "\n}\n", "utf-8")
