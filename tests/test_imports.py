"""No modules import each other in a circle, even inside a function or only for type checking."""

from graphlib import TopologicalSorter

import grimp


def test_no_circle():
    graph = grimp.build_graph("betahat", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert "betahat.errors" in imports["betahat.formula.parser"]
    TopologicalSorter(imports).prepare()  # Raises a CycleError that lists the circle.
