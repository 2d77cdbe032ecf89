"""Random formulas, from sound to senseless, and the calls that take them."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import betahat as bh
from betahat.design.expressions.functions import FUNCTIONS

_K = np.arange(40.0)
DATA = {
    "y": np.sin(_K * _K) + _K / 9,
    "x": 1 + (_K * 0.618) % 1 * 9,
    "z": np.where(_K == 3, np.nan, np.sin(_K * 1.7)),
    "g": np.array(["a", "b", "c"])[np.arange(40) % 3],
    "t": _K % 5 < 2,
    "id": np.arange(40) % 4,
}
ENV = {"f": lambda x: x * 2, "k": [2.0, 5.0], "m": np.column_stack([_K, _K**0.5]), "none": []}

NAMES = ["x", "x", "x", "z", "g", "t", "id", "y", "k", "m", "none", "p", "q", ".", "`x`", "gb", "pi"]
NUMBERS = ["0", "1", "2", "3", "0.5", "-1", "99", "2000", "1e6", "1e15", "1e19", "1e308", "1e999", "1e-320"]
VALUES = [*NUMBERS, "NA", "NaN", "NULL", "TRUE", "Inf", "'a'", "''", "'2'", "'2020-01-01'", "c()", "1:40"]
OPERATORS = ["+", "+", "-", "*", ":", "/", "^", "%in%", "%%", "%/%", "<", "==", "&", "|"]
FUNCTIONS = [name for name in FUNCTIONS if name[0].isalpha()] + ["f", "SSlogis", "C"]
FUNCTIONS += ["I", "cbind", "c", "ns", "bs", "poly", "cut", "factor", "ifelse", "scale", "seq"] * 3
KEYWORDS = "df knots degree raw levels labels breaks ref by length.out probs Boundary.knots intercept x"
SHAPES = [
    "{} + {}",
    "{} * {}",
    "{}:{}",
    "I({} * {n})",
    "I({} ^ {n})",
    "I({} + {})",
    "I({} > {n})",
    "I({} %in% c({n}, 2))",
    "f({})",
    "ns({}, 3)",
    "ns({}, knots = {n})",
    "bs({}, degree = {n})",
    "bs({}, Boundary.knots = c(0, {n}))",
    "poly({}, {n})",
    "poly({}, 2, raw = TRUE)",
    "cut({}, 3)",
    "cut({}, c(-Inf, {n}, Inf))",
    "factor({})",
    "ordered({})",
    "scale({}, {n})",
    "cbind({}, {})",
    "cbind({}, {n})",
    "ifelse({} > 2, {}, {n})",
    "pmax({}, {n})",
    "exp({})",
    "round({}, {n})",
    "is.na({})",
    "as.numeric({})",
    "as.character({})",
    "offset({})",
    "I({} - mean({}))",
    "relevel(factor({}), 2)",
]
TOKENS = [*NAMES, *VALUES, *OPERATORS, *"()()[],=~!", "ns(", "I(", "c(", "df ="]
CHARACTERS = "xyzg019.eL+-*/:^%~()[],=<>!&|`'\"\\#$_ \n\t\0é٣²\u2028\ud800"


def expression(random, depth):
    def inner():
        return expression(random, depth - 1 - (random.random() < 0.4))

    def setting():
        name = f"{random.choice(KEYWORDS.split())} = " if random.random() < 0.25 else ""
        return name + (random.choice(VALUES) if random.random() < 0.6 else inner())

    kind = random.random()
    if depth <= 0 or kind < 0.1:
        return random.choice(NAMES if random.random() < 0.75 else VALUES)
    if kind < 0.3:
        return f"{inner()} {random.choice(OPERATORS)} {inner()}"
    if kind < 0.35:
        return f"{random.choice(['', '-', '!'])}({inner()})"
    arguments = [inner(), *(setting() for _ in range(random.choice([0, 0, 1, 1, 2, 3])))]
    return f"{random.choice(FUNCTIONS)}({', '.join(arguments)})"


def sound(random, depth):
    """Most of these can be fitted, so they reach what comes after the checks."""
    if depth <= 0:
        return random.choice(["x", "x", "z", "id", "t", "g", "m"])
    return random.choice(SHAPES).format(
        *(sound(random, depth - random.randint(1, 2)) for _ in range(2)),
        n=random.choice(NUMBERS[:6] if random.random() < 0.7 else VALUES),
    )


def text(random):
    kind = random.random()
    if kind > 0.5:
        return sound(random, random.randint(1, 3))
    if kind < 0.1:
        return " ".join(random.choices(TOKENS, k=random.randint(1, 8)))
    characters = list(expression(random, random.randint(1, 3)))
    for _ in range(random.randint(1, 3) if kind < 0.25 else 0):
        at = random.randrange(len(characters) + 1)
        characters[at : at + random.randint(0, 1)] = random.choices(CHARACTERS, k=random.randint(0, 2))
    return "".join(characters)


def _use(fit):
    """A fit that could be made can be reported and saved, and then says the same."""
    with TemporaryDirectory() as folder:
        try:
            summary = repr(fit.summary())
            fit.save(path := Path(folder, "model.json"))
            loaded = bh.load(path, ENV)
        except bh.BetahatError as error:
            raise AssertionError(error) from error
    assert repr(loaded.summary()) == summary
    np.testing.assert_array_equal(loaded.predict(DATA), fit.predict(DATA))


CALLS = {
    "lm": lambda text, _: _use(bh.lm(f"y ~ {text}", DATA, env=ENV)),
    "response": lambda text, _: _use(bh.lm(f"{text} ~ x", DATA, env=ENV)),
    "weights": lambda text, _: _use(bh.lm("y ~ x", DATA, weights=text, env=ENV)),
    "model_matrix": lambda text, _: bh.model_matrix(f"~ {text}", DATA, env=ENV),
    "update": lambda text, fit: _use(fit.update(f". ~ . + {text}")),
    "nls": lambda text, _: _use(bh.nls(f"y ~ p + q * {text}", DATA, start={"p": 1, "q": 2}, env=ENV)),
    "wald": lambda text, fit: bh.wald(fit, f"x = {text}"),
}


def base_fit():
    return bh.lm("y ~ x + z + g", DATA, env=ENV)
