"""A Griffe extension that marks a docstring's closing `>>>` lines as its example."""

from textwrap import indent

import griffe


class Doctests(griffe.Extension):
    def on_instance(self, *, obj: griffe.Object, **_: object) -> None:
        if obj.docstring:
            text, prompt, example = obj.docstring.value.partition("\n>>> ")
            if prompt:
                obj.docstring.value = f"{text}\nExamples:{indent(prompt + example, '    ')}"
