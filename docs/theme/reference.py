"""Put each public name on a page in docs/reference, for mkdocstrings to fill in."""

import dataclasses
import inspect
import json
from collections.abc import Callable
from pathlib import Path

import betahat as bh

FOLDER = Path(__file__).resolve().parent.parent / "reference"
TITLES = {
    "models": "Fitting",
    "inference": "Tests, checks and effects",
    "selection": "Selecting",
    "plots": "Plots, tables and reports",
    "data": "Data, columns and threads",
    "fits": "Fitted models",
    "results": "Other results and estimators",
    "errors": "Errors and warnings",
}
PAGE_OF_PACKAGE = {
    "models": "models",
    "inference": "inference",
    "selection": "selection",
    "plot": "plots",
    "tables": "plots",
    "report": "plots",
}
# What the library's own parts read of a result. architecture.md explains them.
CONTRACT = {
    *("model", "settings", "known", "sample", "predictor", "estimates", "family_instance", "response"),
    *("rows", "submodels", "details", "notes", "merits", "search", "influence", "title", "has_submodels"),
    *("effects", "is_least_squares", "has_wald_tests", "structure", "owners", "test_deviance"),
    *("nested_deviance", "likelihood_name", "is_of_matrix", "min_index", "one_se_index", "steps"),
    *("candidates", "population", "resampling", "takes_smooths", "unseen_choices", "weights_count_cases"),
    *("test_dispersion", "test_df_residual", "by_maximum_likelihood", "term_centres", "smooth_terms"),
    *("smooth_tests", "vanishing_smooths", "cell_labels", "is_ratio", "spreads"),
}
PUBLIC = {
    getattr(module, name): f"{module.__name__.replace('betahat', 'bh')}.{name}"
    for module in (bh, bh.datasets, bh.plot, bh.report, bh.sklearn)
    for name in sorted(module.__all__)
    if callable(getattr(module, name))
}


def page_of(item: Callable) -> str:
    if not inspect.isclass(item):
        return PAGE_OF_PACKAGE.get(item.__module__.split(".")[1], "data")
    if issubclass(item, Exception):
        return "errors"
    return "fits" if issubclass(item, bh.Fit) else "results"


def items_on(page: str) -> list[Callable]:
    items = [item for item in PUBLIC if page_of(item) == page]
    # A base class comes before those that build on it.
    return sorted(items, key=lambda item: len(getattr(item, "__mro__", ())))


def path(item: Callable) -> str:
    return f"{item.__module__}.{item.__qualname__}"


def link(item: Callable) -> str:
    return f"[`{PUBLIC[item]}`][{path(item)}]"


def is_inherited(kind: type, name: str, bases: list[type]) -> bool:
    """A method that takes other arguments than its base's counts as new."""
    member = getattr(kind, name, None)
    for base in bases:
        if hasattr(base, name):
            return not inspect.isfunction(member) or parameters(member) == parameters(getattr(base, name))
    return False


def parameters(method: Callable) -> list[str]:
    return list(inspect.signature(method).parameters)


def members(kind: type, public_bases: list[type]) -> list[str]:
    """Those that betahat defines for users, apart from the ones listed under a base class."""
    names = {name for base in kind.__mro__ if base.__module__.startswith("betahat") for name in vars(base)}
    if dataclasses.is_dataclass(kind):
        names |= {field.name for field in dataclasses.fields(kind)}
    return [
        name
        for name in sorted(names - CONTRACT)
        if not name.startswith(("_", "get_", "set_")) and not is_inherited(kind, name, public_bases)
    ]


def entry(item: Callable) -> str:
    options: dict[str, object] = {"heading": PUBLIC[item], "toc_label": PUBLIC[item]}
    bases = []
    if inspect.isclass(item):
        bases = [base for base in item.__mro__[1:] if base in PUBLIC]
        # An empty list would mean every member.
        options["members"] = options["inherited_members"] = members(item, bases) or False
        # Users construct only the scikit-learn estimators.
        options["merge_init_into_class"] = PUBLIC[item].startswith("bh.sklearn")
    text = f"::: {path(item)}\n    options: {json.dumps(options)}\n\n"
    return text + (f"`{PUBLIC[item]}` is a kind of {link(bases[0])}, and has its members.\n" if bases else "")


def main() -> None:
    FOLDER.mkdir(exist_ok=True)
    names = ["# All names\n"]
    for page, title in TITLES.items():
        items = items_on(page)
        (FOLDER / f"{page}.md").write_text("\n".join([f"# {title}\n", *map(entry, items)]), encoding="utf-8")
        names.append(f"## {title}\n\n{', '.join(map(link, items))}\n")
    (FOLDER / "names.md").write_text("\n".join(names), encoding="utf-8")


if __name__ == "__main__":
    main()
