"""The type stubs say what the extension modules bind."""

import ast
import re
from pathlib import Path

from widemargin import native

STUBS = ast.parse((Path(native.__file__).parent / "interface.pyi").read_bytes())
CLASSES = {node.name: node for node in STUBS.body if isinstance(node, ast.ClassDef)}
ARRAYS = r"\b(_Array|Floats|Indices)\b|(numpy\.)?ndarray(\[.*\])?"


def type_name(annotation):
    """One spelling for the stubs' types and nanobind's, which tell arrays and tuples apart less finely."""
    name = re.sub(r"^(tuple.*|_Progress)$", "tuple", ast.unparse(annotation))
    name = re.sub(r"^(collections\.abc\.)?Sequence\[.*", "Sequence", name)
    return re.sub(r"^widemargin\.native\._\w+\.|^_|(32|64)$", "", re.sub(ARRAYS, "array", name))


def signature(function):
    """The types of the arguments, the names of those that may be given by keyword, and the result's type."""
    unnamed, named = function.args.posonlyargs, function.args.args
    types = tuple(type_name(each.annotation) for each in unnamed + named if each.arg != "self")
    return types, tuple(each.arg for each in named if each.arg != "self"), type_name(function.returns)


def declared(stub):
    """Each member of a class of the stubs, with its signatures."""
    members = {}
    for node in stub.body:
        if isinstance(node, ast.FunctionDef):
            is_property = "property" in map(ast.unparse, node.decorator_list)
            members.setdefault(node.name, set()).update([] if is_property else [signature(node)])
        elif isinstance(node, ast.Assign):
            members[node.targets[0].id] = members[node.value.id]
        elif isinstance(node, ast.AnnAssign):
            members[node.target.id] = set()
    return members


def bound(owner):
    """The same for a native module or class."""
    members = {}
    for name, member in vars(owner).items():
        if name == "__init__" or not name.startswith("_"):
            texts = [overload[0] for overload in getattr(member, "__nb_signature__", ())]
            # nanobind writes array types with keywords in brackets, which is not Python.
            texts = [re.sub(r"ndarray\[[^]]*\]", "ndarray", text) + ": ..." for text in texts]
            members[name] = {signature(ast.parse(text).body[0]) for text in texts}
    return members


def test_the_stubs_match_the_core(level):
    core = native.core()
    assert bound(core) == declared(CLASSES["Core"])
    for name, member in vars(core).items():
        if isinstance(member, type):
            assert bound(member) == declared(CLASSES[name.removesuffix("32").removesuffix("64")]), name


def test_the_stubs_match_the_portable_module():
    assert bound(native.portable()) == declared(CLASSES["Portable"])
