"""What to write in place of a function that formulas lack."""

from collections.abc import Iterable

from betahat.errors import did_you_mean

_ACROSS_ROWS = "It depends on the other rows, so add its values to the data as a column."
_INSTEAD = {
    "s te ti": "A smooth is a term of its own in gam. Use gam, or a spline, as in ns(x, df = 4).",
    "t2": "Use gam, with te(x, z).",
    "lo cr cc rcs pspline nsk": "Use gam with s(x), or a natural spline, as in ns(x, df = 4).",
    "pol": "Write poly(x, 2, raw = TRUE).",
    "lsp": "Write bs(x, knots = c(10, 20), degree = 1).",
    "Treatment fct_relevel": 'To choose the reference level, write relevel(factor(g), ref = "b").',
    "fct_reorder": "Write reorder(g, x, median).",
    "fct_drop": "Write droplevels(g).",
    "Q": "Put an awkward name in backticks.",
    "center standardize zscore": "Use scale(x), or scale(x, scale = FALSE) only to centre.",
    "lag lead shift L diff d": "Sort the rows, and add the shifted or differenced values as a column.",
    "cumsum cumprod cummax cummin rank rev sort order ave rollmean row_number seq_along": _ACROSS_ROWS,
    "rnorm runif rlogis sample jitter": "It is random, so add its values to the data as a column.",
    "logit": "Write qlogis(p), which is log(p/(1 - p)).",
    "expit invlogit inv.logit ilogit logistic sigmoid": "Write plogis(x), which is 1/(1 + exp(-x)).",
    "probit": "Write qnorm(p).",
    "cloglog": "Write log(-log(1 - p)).",
    "dnorm": "Write I(exp(-x^2/2)/sqrt(2 * pi)).",
    "dlogis": "Write I(plogis(x) * plogis(-x)).",
    "ln": "The natural logarithm is log(x).",
    "logb": "Write log(x, base).",
    "exp2": "Write I(2^x).",
    "square pow": "Write a power as I(x^2).",
    "cbrt": "Write I(sign(x) * abs(x)^(1/3)).",
    "atanh arctanh": "Write I(log((1 + x)/(1 - x))/2).",
    "acosh arccosh": "Write log(x + sqrt(x^2 - 1)).",
    "atan2 arctan2": "Write I(2 * atan(y/(sqrt(x^2 + y^2) + x))), which holds unless y = 0 and x <= 0.",
    "sinpi cospi tanpi": "Multiply by pi, as in sin(pi * x).",
    "bcPower boxcox": "For a power of 0.5, write I((x^0.5 - 1)/0.5), and for 0, log(x).",
    "std": "Write sd(x).",
    "mad": "Write 1.4826 * median(abs(x - median(x))).",
    "range": "Write c(min(x), max(x)).",
    "weighted.mean": "Write sum(w * x)/sum(w).",
    "length": "To count the values that are present, write sum(!is.na(x)).",
    "rowSums rowMeans": "Write the sum out, as in I(a + b) or I((a + b)/2).",
    "clip": "Write pmin(pmax(x, low), high).",
    "between": "Write I(x >= low & x <= high).",
    "if_else case_when recode switch": "Write ifelse(test, yes, no), nested for more cases.",
    "coalesce replace_na": "Write ifelse(is.na(x), 0, x).",
    "as.logical": "Write I(x != 0).",
    "as.vector drop": "Leave it out or, for one column of a matrix, write scale(x)[, 1].",
    "unclass": "Write as.integer(g).",
    "is.nan isna isnull": "Write is.na(x).",
    "ntile qcut cut2 cut_number": "For quarters, write cut(x, quantile(x), include.lowest = TRUE).",
    "findInterval": "Write cut(x, c(-Inf, 10, 20, Inf), right = FALSE, labels = FALSE) - 1, inside I().",
    "substring str_sub": "Write substr(x, first, last).",
    "grep str_detect startsWith endsWith": 'Write grepl("a", x), with "^a" for a start and "a$" for an end.',
    "year month day hour": 'Write as.numeric(format(t, "%Y")), or "%m" for months, "%d" days, "%H" hours.',
    "wday": "Write weekdays(t).",
    "difftime": "Write I(end - start).",
    "matrix rbind": "Give the columns, as in cbind(c(2, -1, -1), c(0, 1, -1)).",
    "cluster": "Leave it out of the formula, and give the column as the fit's cluster.",
    "Error": "Use lmer. For Error(g) write (1 | g), and for Error(g/h) write (1 | g/h).",
    "Surv strata": "Survival models are not supported.",
}


def instead_of(function: str, known: Iterable[str]) -> str:
    """A sentence on what to write, or nothing. Only a very near name counts as misspelt."""
    from difflib import SequenceMatcher

    name = function.rpartition("::")[2]
    for names, advice in _INSTEAD.items():
        if name in names.split():
            return f" {advice}"

    def is_near(other: str) -> bool:
        typed, meant = name.casefold(), other.casefold()
        return sorted(typed) == sorted(meant) or SequenceMatcher(None, typed, meant).ratio() > 0.8

    return did_you_mean(name, filter(is_near, known))
