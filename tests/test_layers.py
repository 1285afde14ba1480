"""Each layer imports only from those below it, and the library loads nothing that it may lack."""

import ast
import re
import subprocess
import sys
from importlib.util import resolve_name
from pathlib import Path

import pytest

import widemargin
from widemargin.registry import ESTIMATORS

PACKAGE = Path(__file__).resolve().parents[1] / "src" / "widemargin"
# From the bottom up.
LAYERS = [
    "_lazy_names",
    "_arrays",
    "_old_paths",
    "_unpatched",
    "registry",
    "_parameters",
    "native",
    "kernels",
    "engines",
    "models",
    "problems",
    "solvers",
    "fitting",
    "estimators",
    "model_selection",
    "svm",
    "patching",
    "images",
    "io",
    "explanations",
    "auto",
    "plots",
    "cli",
    "__main__",
]
EXTRAS = ["matplotlib", "onnx", "cupy", "dask", "distributed"]
COMMAND_LINE = ["typer", "click", "rich"]


def imported_by(layer):
    """Each dotted name that the layer imports, even inside a function, with its place."""
    for path in [*PACKAGE.glob(f"{layer}.py"), *PACKAGE.glob(f"{layer}/**/*.py")]:
        package = ".".join(path.relative_to(PACKAGE.parent).parent.parts)
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = ""
                if isinstance(node, ast.ImportFrom):
                    prefix = resolve_name("." * node.level + (node.module or ""), package) + "."
                for alias in node.names:
                    yield prefix + alias.name, f"{path.relative_to(PACKAGE)}:{node.lineno}"


def layer_of(name):
    """The package itself is imported for its lazy estimators, and counts as that layer."""
    _, first, *_ = [*name.split("."), "estimators"]
    first = "estimators" if first in {entry.name for entry in ESTIMATORS} else first
    return "_arrays" if first == "__version__" else widemargin._HOMES.get(first, first).split(".")[0]


def test_every_module_belongs_to_a_layer():
    found = {path.relative_to(PACKAGE).parts[0].removesuffix(".py") for path in PACKAGE.rglob("*.py")}
    assert found == {*LAYERS, "__init__"}


@pytest.mark.parametrize("layer", LAYERS)
def test_a_layer_imports_only_from_below(layer):
    ours = [(name, place) for name, place in imported_by(layer) if name.split(".")[0] == "widemargin"]
    assert [(name, place) for name, place in ours if LAYERS.index(layer_of(name)) > LAYERS.index(layer)] == []


@pytest.mark.slow
def test_no_layer_borrows_another_svm_solver():
    names = [name for layer in LAYERS for name, _ in imported_by(layer)]
    assert "numpy" in names
    assert [
        name for name in names if name.startswith(("sklearn.svm", "sklearnex", "libsvm", "liblinear"))
    ] == []


def test_no_private_name_of_scikit_learn_is_used():
    """Any release may change them."""
    names = [(name, place) for layer in LAYERS for name, place in imported_by(layer)]
    assert [(name, place) for name, place in names if re.match(r"sklearn\b.*\._[a-z]", name)] == []
    private = re.compile(r"\b_(parameter_constraints|validate_params|get_param_names|sklearn_\w+|skl_\w+)\b")
    assert [path.name for path in PACKAGE.rglob("*.py") if private.search(path.read_text("utf-8"))] == []


def test_importing_the_package_loads_no_dependency():
    script = "import sys, widemargin; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert "widemargin" in loaded
    assert not loaded & {*EXTRAS, *COMMAND_LINE, "sklearn", "scipy", "numpy"}


@pytest.mark.slow
def test_the_library_works_without_the_extras_and_the_command_line(tmp_path):
    script = f"""
import sys
sys.modules.update(dict.fromkeys({EXTRAS + COMMAND_LINE}))  # importing any of these now fails
from widemargin import *
from widemargin import images, io, kernels
save(SVC().fit([[0.0], [1.0]], [0, 1]), sys.argv[1])
print(load(sys.argv[1]).predict([[0.9]]))
"""
    assert subprocess.check_output([sys.executable, "-c", script, tmp_path / "m.wm"]).strip() == b"[1]"
