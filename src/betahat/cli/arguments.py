"""The commands and their flags, with their help."""

from argparse import Action, ArgumentParser, ArgumentTypeError, Namespace, RawDescriptionHelpFormatter
from collections.abc import Callable, Iterable
from typing import Any

import betahat
from betahat.cli.model_flags import add_flags, has_anova, has_tests
from betahat.errors import BetahatError
from betahat.models.registry import FITS
from betahat.support.spellings import ANOVA_TYPES, CONTRAST_KINDS

_OPERANDS = {"anova": "DATA FORMULA [FORMULA ...]", "predict": "MODEL.json DATA"}
_EXAMPLES = {
    "fit": """\
  betahat fit claims.xlsx "log(claims) ~ ns(age, 4) * region" --report claims.html
  betahat fit trial.csv "cured ~ dose + site" --family binomial --factor site --save trial.json""",
    "anova": """\
  betahat anova crops.csv "yield ~ variety * nitrogen" --type 2
  betahat anova crops.csv "yield ~ nitrogen" "yield ~ ns(nitrogen, 4)\"""",
    "select": """\
  betahat select states.csv "Life.Exp ~ ." --method subsets --criterion cp --report search.html""",
    "effects": """\
  betahat effects crops.csv "yield ~ variety * site" --means variety --by site --compare pairwise
  betahat effects trial.csv "cured ~ ns(dose, 3)" --family binomial --at dose=1,2,5 --table slopes.tex""",
    "predict": """\
  betahat predict trial.json patients.csv --interval confidence --output predicted.csv""",
}


class _Once(Action):
    """Refuses a flag that is repeated with another value. argparse would silently keep the last."""

    def __call__(self, parser: ArgumentParser, given: Namespace, value: Any, flag: str | None = None) -> None:
        value = self.const if self.nargs == 0 else value
        if flag and vars(given).setdefault("_first_values", {}).setdefault(self.dest, value) != value:
            parser.error(f"{flag} takes one value, and has been given two")
        setattr(given, self.dest, value)


def _number_or_word(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text.lower()


def _whole_from(least: int) -> Callable[[str], int]:
    def whole_number(text: str) -> int:
        if not (text.isdecimal() and int(text) >= least):
            raise ArgumentTypeError(f"{text!r} is not a whole number from {least} up")
        return int(text)

    return whole_number


def _share(text: str) -> float:
    if not (isinstance(number := _number_or_word(text), float) and 0 < number < 1):
        raise ArgumentTypeError(f"{text} is not between 0 and 1, as 0.95 is")
    return number


def _family(text: str) -> str:
    from betahat.families.family import read_family

    try:
        name = read_family(text, None).name
    except BetahatError as error:
        raise ArgumentTypeError(str(error)) from None
    return text if "(" in text else name  # R's call may hold a link.


def _table_file(path: str) -> str:
    from betahat.tables.formatted import ending_of

    try:
        ending_of(path)
    except BetahatError as error:
        raise ArgumentTypeError(str(error)) from None
    return path


def _add_data(parser: ArgumentParser) -> None:
    words = "a file of data; a folder; a pattern in quotes; or - for standard input"
    parser.add_argument("data", metavar="DATA", help=words)


def _add_reading(parser: ArgumentParser) -> None:
    add = parser.add_argument_group(
        "reading the data", "Seldom needed: where a file is ambiguous, the message names the one to use."
    ).add_argument
    add("--factor", dest="factors", action="append", metavar="COL", help="take this column as categories")
    add("--number", dest="numbers", action="append", metavar="COL", help="take this column as numbers")
    add("--sheet", help="a workbook's sheet, by name or number")
    add("--skip", type=int, metavar="N", help="the number of lines above the header")
    add("--skip-after-header", type=int, metavar="N", help="the number of rows of labels below the header")
    add("--skip-last", type=int, metavar="N", help="the number of rows to leave off the end")
    add("--separator", metavar="CHAR", help="one character, 'tab' or 'space'")
    add("--decimal", choices=[".", ","], metavar="MARK", help="the decimal mark, '.' or ','")
    add("--dates", choices=["dmy", "mdy", "ymd"], help="the order of day, month and year")
    add("--missing", action="append", metavar="TEXT", help="another spelling of a missing value")
    add("--encoding", metavar="NAME", help="the text's encoding if not UTF-8, such as cp1252")
    add("--case", choices=["merge", "keep"], help="what to do with levels that differ only by case")
    add("--keep-totals", action="store_true", help="keep a row that looks like totals")
    add("--keep-na", action="store_true", help="take NA and NULL as levels of a text column")
    add("--rename-duplicates", action="store_true", help="call two columns named x x_1 and x_2")
    add("--stream", nargs=0, const=True, help="read a part at a time, as large files and folders are")
    add("--no-stream", dest="stream", nargs=0, const=False, help="hold all the rows in memory")


def _add_model(parser: ArgumentParser) -> Any:
    from betahat.families.family import FAMILIES

    add = parser.add_argument_group("the model").add_argument
    add(
        "--model",
        choices=list(FITS),
        metavar="KIND",
        help=f"{', '.join(FITS)} (default: lm, or glm with --family or --link; given (1 | g), lmer or glmer)",
    )
    add("--family", type=_family, metavar="F", help=", ".join(FAMILIES))
    add("--link", help="the family's link, such as log or probit")
    add("--weights", metavar="W", help="a column, or an expression such as 1/x")
    add("--subset", metavar="S", help="a condition on the rows to use, such as 'year > 2000'")
    add(
        "--contrasts",
        action="append",
        metavar="COL=CODING",
        help="code a factor by treatment, sum, helmert or poly",
    )
    return add


def _add_output(parser: ArgumentParser, table: str, *, files: bool) -> Any:
    add = parser.add_argument_group("output").add_argument
    if files:
        add("--save", metavar="MODEL.json", help="save the model, for 'betahat predict'")
        add("--report", metavar="REPORT.html", help="write a page with tables and plots")
    add("--table", type=_table_file, metavar="FILE", help=f"write {table}: .html .tex .md .txt .xlsx .csv")
    if files:
        add("--exponentiate", action="store_true", help="show ratios, with base levels, in the --table")
    add("--json", action="store_true", help="print JSON in place of tables")
    return add


def _fit(parser: ArgumentParser, kinds: Iterable[str]) -> None:
    _add_data(parser)
    parser.add_argument("formula", metavar="FORMULA", help='R\'s formula, in quotes: "y ~ x + group"')
    _add_model(parser)
    add_flags(parser, kinds)
    _add_output(parser, "the coefficients", files=True)


def _anova(parser: ArgumentParser, kinds: Iterable[str]) -> None:
    _add_data(parser)
    parser.add_argument("formulas", metavar="FORMULA", nargs="+", help="one formula, or several nested ones")
    _add_model(parser)(
        "--type",
        type=lambda text: ANOVA_TYPES.get(text.upper(), text),
        choices=[1, 2, 3],
        help="test a term after earlier terms (1, the default), those that do not contain it (2) or all (3)",
    )
    add_flags(parser, filter(has_anova, kinds))
    _add_output(parser, "the tests", files=False)


def _select(parser: ArgumentParser, kinds: Iterable[str]) -> None:
    _add_data(parser)
    parser.add_argument("formula", metavar="FORMULA", help='the largest model; "y ~ ." takes every column')
    add = parser.add_argument_group("the search").add_argument
    add(
        "--method",
        choices=["step", "eliminate", "subsets", "lasso"],
        default="step",
        help="stepwise (the default), elimination by tests, exact best subsets, or the cross-validated lasso",
    )
    add(
        "--criterion",
        type=_number_or_word,
        metavar="C",
        help="step: aic (the default), bic or a penalty for each parameter; eliminate: the tests' level "
        "(default: 0.05); subsets: bic (the default), aic, cp or adj_r_squared",
    )
    add("--direction", choices=["backward", "forward", "both"], help="step: forward starts from no terms")
    add("--max-size", type=_whole_from(1), metavar="N", help="subsets: the largest subset")
    add("--unit", choices=["column", "term"], help="subsets: term keeps a factor's columns together")
    add("--folds", type=_whole_from(2), metavar="N", help="lasso: the number of folds (default: 10)")
    add("--seed", type=_whole_from(0), help="lasso: the random seed of the folds (default: 0)")
    _add_model(parser)
    add_flags(parser, filter(has_tests, kinds), taken=("method", "folds", "seed"))
    _add_output(parser, "the chosen coefficients", files=True)(
        "--path-table", type=_table_file, metavar="FILE", help="write the path of the search, as --table does"
    )


def _effects(parser: ArgumentParser, kinds: Iterable[str]) -> None:
    _add_data(parser)
    parser.add_argument("formula", metavar="FORMULA", help='R\'s formula, in quotes: "y ~ x * group"')
    add = parser.add_argument_group("the effects", "By default, the slopes of every predictor.").add_argument
    add("--slopes", action="append", metavar="COL", help="the average slope of this predictor")
    add("--means", action="append", metavar="COL", help="the marginal mean at each level of this predictor")
    add("--by", action="append", metavar="COL", help="separately within each level of this column")
    add("--at", action="append", metavar="COL=V,V", help="set a predictor to each of these values")
    add(
        "--compare",
        choices=list(CONTRAST_KINDS),
        help="contrast the means: all pairs, each against the first, or each against the one before",
    )
    add(
        "--adjust",
        choices=["tukey", "dunnett", "holm", "bonferroni", "none"],
        help="for many comparisons (default: tukey for pairs, dunnett for a control, otherwise none)",
    )
    add("--level", type=_share, help="the intervals' coverage (default: 0.95)")
    _add_model(parser)
    add_flags(parser, kinds)
    _add_output(parser, "the slopes, the means or, with --compare, the contrasts", files=False)


def _predict(parser: ArgumentParser, _: Iterable[str]) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL.json", help="a model written by --save")
    _add_data(parser)
    add(
        "--interval",
        choices=["confidence", "prediction", "empirical"],
        help="add lower and upper limits: for the mean, a new response, or from the residuals' quantiles",
    )
    add("--level", type=_share, help="the interval's coverage (default: 0.95)")
    add("--weights", metavar="W", help="the new rows' weights, for a prediction interval")
    add(
        "--unseen",
        choices=["error", "missing", "population"],
        help="what a level that the model never saw gives; population is for a mixed model's groups",
    )
    add("--no-random", action="store_true", help="for a mixed model: predict for a typical group")
    add("--back-transform", action="store_true", help="undo a log or sqrt around the response")
    add("--lam", type=_number_or_word, help="for a lasso: 1se (the default), min, or a lambda of its path")
    add("-o", "--output", metavar="FILE", help=".csv .tsv .xlsx .parquet .html .tex .md (default: print CSV)")


# Each command's purpose, and the function that adds its flags.
COMMANDS = {
    "fit": ("fit a model and print its summary", _fit),
    "anova": ("test a model's terms, or compare nested models", _anova),
    "select": ("choose among a formula's terms", _select),
    "effects": ("give marginal means and their contrasts, or average slopes", _effects),
    "predict": ("add a saved model's predictions to a table", _predict),
}


def program_parser() -> ArgumentParser:
    """For a line that names no command."""
    program = ArgumentParser(
        "betahat",
        description="Regression with R's formulas and R's numbers.",
        epilog=f"examples:\n{_EXAMPLES['fit']}\n\n'betahat COMMAND --help' lists a command's options.",
        formatter_class=RawDescriptionHelpFormatter,
    )
    program.add_argument("--version", action="version", version=f"betahat {betahat.__version__}")
    commands = program.add_subparsers(dest="command", title="commands", metavar="COMMAND")
    for name, (purpose, _) in COMMANDS.items():
        commands.add_parser(name, help=purpose)
    return program


def command_parser(name: str, kinds: Iterable[str]) -> ArgumentParser:
    """With the flags of these kinds of model."""
    purpose, describe = COMMANDS[name]
    parser = ArgumentParser(
        f"betahat {name}",
        usage=f"%(prog)s {_OPERANDS.get(name, 'DATA FORMULA')} [options]",
        description=f"{purpose[0].upper()}{purpose[1:]}.",
        epilog=f"examples:\n{_EXAMPLES[name]}",
        formatter_class=RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.register("action", None, _Once)
    describe(parser, kinds)
    _add_reading(parser)
    parser.add_argument("--no-progress", action="store_true", help="show no progress bar")
    return parser
