"""Griffe extensions, which tell mkdocstrings how to read betahat's source."""

from textwrap import indent

import griffe


class Doctests(griffe.Extension):
    """Marks a docstring's closing `>>>` lines as its example."""

    def on_instance(self, *, obj: griffe.Object, **_: object) -> None:
        if obj.docstring:
            text, prompt, example = obj.docstring.value.partition("\n>>> ")
            if prompt:
                obj.docstring.value = f"{text}\nExamples:{indent(prompt + example, '    ')}"


class LazyAttributes(griffe.Extension):
    """Shows `fit.coef` and the like as attributes, since Griffe does not know their decorators."""

    def on_class_members(self, *, cls: griffe.Class, **_: object) -> None:
        for name, method in cls.functions.items():
            if any(mark.callable_path.startswith("betahat.support.lazy.") for mark in method.decorators):
                attribute = griffe.Attribute(name, annotation=method.returns, docstring=method.docstring)
                cls.set_member(name, attribute)
