"""Write api.md from the signatures and docstrings."""

import dataclasses
import inspect
from itertools import groupby
from pathlib import Path

import betahat as bh
from betahat.data.files.options import ReadOptions

PATH = Path(__file__).with_name("api.md")
HEAD = """# API reference

Every public name, after `import betahat as bh`. `help()` gives each one's parameters and an example, and
`make api` writes this page. [Data](linear-models.md#data) says what `data` and `newdata` may be. Given R's or
scikit-learn's name for an argument, a function says which of its own to use.
"""
SECTIONS = {
    "models": "Models",
    "inference": "Tests, effects and dependence",
    "selection": "Selection",
    "plot": "Plots",
    "report": "Reports",
}
REST = "Data, columns and threads"
# What the library's own parts read of a result. architecture.md explains them.
CONTRACT = {
    *(
        "model",
        "settings",
        "known",
        "sample",
        "predictor",
        "estimates",
        "family_instance",
        "response",
        "rows",
    ),
    *("submodels", "details", "notes", "merits", "search", "influence", "title", "has_submodels", "effects"),
    *(
        "is_least_squares",
        "has_wald_tests",
        "structure",
        "owners",
        "test_deviance",
        "nested_deviance",
        "likelihood_name",
        "is_of_matrix",
        "min_index",
        "one_se_index",
        "steps",
        "candidates",
    ),
}


def signature(function):
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for name, parameter in inspect.signature(function).parameters.items()
        if name != "self"
    ]
    return str(inspect.Signature(parameters)).replace("'", '"')


def gist(member):
    return " ".join((inspect.getdoc(member) or "").split("\n\n")[0].split()).replace("|", r"\|")


def table(header, rows):
    return "\n".join(["", f"| {header} | Meaning |", "|---|---|", *(f"| `{a}` | {b} |" for a, b in rows), ""])


def section_of(entry):
    return SECTIONS.get(entry[1].__module__.split(".")[1], REST)


def members(kind, listed):
    """Those that betahat defines, apart from the ones that a `listed` base class has."""
    fields = [field.name for field in dataclasses.fields(kind)] if dataclasses.is_dataclass(kind) else []
    names = {name for base in kind.__mro__ if base.__module__.startswith("betahat") for name in vars(base)}
    for name in sorted({*names, *fields} - CONTRACT):
        is_inherited = any(hasattr(base, name) for base in listed)
        if not (name.startswith(("_", "get_", "set_")) or is_inherited):
            member = getattr(kind, name, None)
            is_described = name not in fields and not isinstance(member, bool | str)
            yield (
                name + (signature(member) if inspect.isfunction(member) else ""),
                gist(member) if is_described else "An attribute",
            )


def page():
    modules = {"bh": bh} | {
        f"bh.{name}": getattr(bh, name) for name in ("datasets", "plot", "report", "sklearn")
    }
    public = [
        (f"{prefix}.{name}", getattr(module, name))
        for prefix, module in modules.items()
        for name in module.__all__
    ]
    order = [*SECTIONS.values(), REST]
    functions = [entry for entry in public if inspect.isfunction(entry[1])]
    text = HEAD
    for title, entries in groupby(
        sorted(functions, key=lambda entry: order.index(section_of(entry))), section_of
    ):
        text += f"\n## {title}\n" + table(
            "Call", ((name + signature(call), gist(call)) for name, call in entries)
        )
    text += f"\nThe options of `read` are `{signature(ReadOptions)[1:-1]}`.\n\n## Results and estimators\n"
    classes = {kind: name for name, kind in public if inspect.isclass(kind)}
    for kind, name in sorted(
        classes.items(), key=lambda entry: (not issubclass(entry[0], bh.Fit), len(entry[0].__mro__))
    ):
        if not issubclass(kind, Exception):
            listed = [base for base in kind.__mro__[1:] if base in classes]
            text += f"\n### {name}\n\n{gist(kind)}"
            text += f" It also has the members of `{classes[listed[0]]}`.\n" if listed else "\n"
            text += table("Member", rows) if (rows := list(members(kind, listed))) else ""
    errors = ((name, gist(kind)) for kind, name in classes.items() if issubclass(kind, Exception))
    return text + "\n## Errors and warnings\n" + table("Class", errors)


if __name__ == "__main__":
    PATH.write_text(page(), encoding="utf-8")
