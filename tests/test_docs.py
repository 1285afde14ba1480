"""The examples in the manual and in the docstrings run, and the manual's links lead somewhere."""

import doctest
import re
import shlex
import sys
import warnings
from contextlib import ExitStack, redirect_stdout
from functools import partial
from importlib import import_module
from pathlib import Path
from types import ModuleType

import numpy as np
import pytest
from matplotlib import pyplot
from sklearn.datasets import dump_svmlight_file, make_moons

from widemargin.cli import main
from widemargin.registry import ESTIMATORS

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
# A line of a code block, up to any comment or description beside it.
COMMAND = re.compile(r"^ *(?:\$ )?(widemargin [a-z-]+(?: [^\s#]\S*)*)(?:  .*)?$", re.MULTILINE)
# Words in capitals stand for the reader's own files, and MNIST is a download.
NOT_RUNNABLE = re.compile(r"\b[A-Z]{4,}\b|^widemargin mnist")


def read(path):
    return path.read_text(encoding="utf-8")


def python_blocks(page):
    """Padded so that a traceback gives the line of the page."""
    text = read(page)
    blocks = (block for block in FENCE.finditer(text) if block[1] == "python")
    return ["\n" * text.count("\n", 0, block.start(2)) + block[2] for block in blocks]


def commands(page):
    text = read(page)
    code = [block[2] for block in FENCE.finditer(text) if block[1] != "python"]
    code += re.findall(r"^    .*", FENCE.sub("", text), re.MULTILINE)
    return [line for line in COMMAND.findall("\n".join(code)) if not NOT_RUNNABLE.search(line)]


def over_pages(having):
    return pytest.mark.parametrize("page", list(filter(having, PAGES)), ids=lambda page: page.name)


def run(command):
    arguments, _, output = command.partition(" > ")
    with ExitStack() as stack:
        if output:
            stack.enter_context(redirect_stdout(stack.enter_context(open(output, "w"))))
        with pytest.raises(SystemExit) as stop:
            main(shlex.split(arguments)[1:])
    assert not stop.value.code, command


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def _stand_ins():
    """Small made-up files, under the names that the manual's commands use."""
    X, y = make_moons(60, noise=0.3, random_state=0)
    for name in ("train", "test", "svmguide1", "svmguide1.t", "heart_scale"):
        dump_svmlight_file(X, y, name, zero_based=False)
    rows = [f"{kind},{a},{b}" for kind, (a, b) in zip(np.array(["Adelie", "Gentoo"])[y], X, strict=True)]
    for name in ("penguins.csv", "new.csv"):
        Path(name).write_text("\n".join(["species,bill,flipper", *rows]))
    header = "customer,day,amount,age,fraud"
    rows = [f"c{i % 20},{i},{a},{b},{int(y[i] and i % 3 == 0)}" for i, (a, b) in enumerate(X)]
    for name in ("claims.csv", "wine.csv", "held-out.csv"):
        Path(name).write_text("\n".join([header, *rows]))
    run("widemargin train train --scale --folds 0 --model scaled.wm")


@over_pages(having=python_blocks)
@pytest.mark.slow
def test_the_python_examples_run(page, monkeypatch, request):
    monkeypatch.setitem(sys.modules, "example", ModuleType("example"))
    request.addfinalizer(partial(ESTIMATORS.__setitem__, slice(None), list(ESTIMATORS)))
    namespace = vars(sys.modules["example"])
    for block in python_blocks(page):
        # These lag behind the newest Python and scikit-learn.
        for name in re.findall(r"^import (onnxruntime|skl2onnx)$", block, re.MULTILINE):
            pytest.importorskip(name, exc_type=ImportError)
        shows_a_warning = "ConvergenceWarning" in block
        with warnings.catch_warnings(action="ignore" if shows_a_warning else None):
            exec(compile(block, str(page), "exec"), namespace)


@over_pages(having=commands)
@pytest.mark.usefixtures("_stand_ins")
@pytest.mark.slow
def test_the_commands_run(page):
    for command in commands(page):
        run(command)


@pytest.mark.parametrize(
    "module",
    [
        ".".join(path.relative_to(ROOT / "src").with_suffix("").parts).removesuffix(".__init__")
        for path in sorted((ROOT / "src").rglob("*.py"))
        if ">>> " in read(path)
    ],
)
def test_the_docstring_examples_give_what_they_show(module, monkeypatch):
    # doctest would take a class whose __module__ is its public path for an import, and skip it.
    for name in re.findall(r"^class (\w+)", read(Path(import_module(module).__file__)), re.MULTILINE):
        monkeypatch.setattr(getattr(import_module(module), name), "__module__", module)
    result = doctest.testmod(
        import_module(module), optionflags=doctest.NORMALIZE_WHITESPACE | doctest.ELLIPSIS
    )
    pyplot.close("all")
    assert result.attempted
    assert not result.failed


def prose(page):
    return FENCE.sub("", read(page))


def links(page):
    """The file and the heading of each link within the project."""
    targets = re.findall(r"\]\((?!\w+:)([^)#\s]*)#?([^)\s]*)\)", re.sub(r"`[^`\n]*`", "", prose(page)))
    return [((page.parent / name).resolve() if name else page, anchor) for name, anchor in targets]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@over_pages(having=links)
def test_the_links_resolve(page):
    broken = [
        f"{path}#{anchor}"
        for path, anchor in links(page)
        if not path.exists() or (anchor and anchor not in anchors(path))
    ]
    assert broken == []


def test_the_architecture_names_only_files_that_exist():
    names = re.findall(r"`([\w/]+(?:\.py|\.[ch]pp|\.pyi|\.cu|/))`", read(ROOT / "docs" / "architecture.md"))
    tops = ROOT, ROOT / "src" / "widemargin"
    assert len(names) > 40
    assert [name for name in names if not any((top / name).exists() for top in tops)] == []


def test_the_readme_lists_every_page():
    assert set(PAGES[1:]) <= {path for path, _ in links(PAGES[0])}


def test_nothing_says_to_install_the_package_by_name():
    """It is not on PyPI, where the name could be anyone's."""
    by_name = re.compile(r"""pip install (-\S+ )*["']?widemargin""")
    assert [path.name for path in [*PAGES, *(ROOT / "src").rglob("*.py")] if by_name.search(read(path))] == []
