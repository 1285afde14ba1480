"""A model as a tree of JSON values and a list of arrays, and back.

``null``, truth values, finite numbers, strings and lists stand for themselves. Anything else is an object
whose ``"type"`` says what it is. A file can name only the classes listed in `classes`.
"""

import dataclasses
import inspect
import math
from collections import UserList
from collections.abc import Callable
from typing import Any

import joblib
import numpy as np
import sklearn
from numpy.typing import NDArray
from scipy import sparse
from sklearn.base import BaseEstimator, TransformerMixin, clone
from sklearn.utils import Bunch

from widemargin._arrays import check_sparse_indices
from widemargin.estimators.kernel_learner import KernelLearner
from widemargin.estimators.learner import is_fitted_attribute
from widemargin.io.model_file import scikit_learn, small_values
from widemargin.io.model_file.checks import check_fitted_arrays
from widemargin.io.model_file.classes import class_named, name_of
from widemargin.io.model_file.versions import Conversion

_SPARSE = {
    kind.__name__: kind for kind in (sparse.csr_array, sparse.csr_matrix, sparse.csc_array, sparse.csc_matrix)
}
_BIT_GENERATORS = ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")
# Values are read by recursion, so a crafted file must not nest them deeply enough to overflow the stack.
_MOST_VALUE_DEPTH = 100
# scikit-learn's time for a prediction grows several times with each pipeline inside a pipeline.
_MOST_ESTIMATOR_DEPTH = 8
TOO_DEEP = (
    f"it nests estimators more than {_MOST_ESTIMATOR_DEPTH} deep, "
    f"or other values more than {_MOST_VALUE_DEPTH} deep."
)


def _arguments(value: Any) -> dict[str, Any]:
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, BaseEstimator):
        arguments = dict(value.get_params(deep=False))
        arguments.pop("memory", None)  # a pipeline's cache is a folder of pickles
        return arguments
    # A splitter that repeats another keeps that one's arguments apart.
    apart, names = getattr(value, "cvargs", {}), inspect.signature(type(value)).parameters
    return {name: apart[name] if name in apart else getattr(value, name) for name in names}


class Encoder:
    """Turns values into trees, and gathers their arrays in ``arrays``."""

    def __init__(self) -> None:
        self.arrays: list[NDArray[Any]] = []
        self._positions: dict[int, int] = {}
        self._depth = self._estimators = 0

    def encode(self, value: Any, where: str) -> Any:
        """``where`` is the way to the value from the model, for a refusal."""
        is_estimator = isinstance(value, BaseEstimator)
        self._depth, self._estimators = self._depth + 1, self._estimators + is_estimator
        if self._depth > _MOST_VALUE_DEPTH or self._estimators > _MOST_ESTIMATOR_DEPTH:
            raise ValueError(f"Cannot save {where[:40]}...: {TOO_DEEP}")
        tree = self._encode(value, where)
        self._depth, self._estimators = self._depth - 1, self._estimators - is_estimator
        return tree

    def _encode(self, value: Any, where: str) -> Any:
        kind = type(value)
        if value is None or kind in (bool, int, str):
            return value
        if kind is float:
            return value if math.isfinite(value) else {"type": "float", "value": repr(value)}
        if kind is bytes:
            return {"type": "bytes", "hex": value.hex()}
        if kind is list or isinstance(value, UserList):
            return [self.encode(item, f"{where}[{i}]") for i, item in enumerate(value)]
        if isinstance(value, dict):
            items = [[self.encode(k, where), self.encode(v, f"{where}[{k!r}]")] for k, v in value.items()]
            return {"type": "Bunch" if kind is Bunch else "dict", "items": items}
        if kind.__module__.startswith("pandas") and getattr(value, "ndim", 0) == 1:
            # An index or a series that selects columns or lists categories works as an array too.
            return self._encode_array(np.asarray(value), where)
        if isinstance(value, np.ndarray | np.generic):
            return self._encode_array(value, where)
        if kind in _SPARSE.values():
            parts = [self.encode(part, where) for part in (value.data, value.indices, value.indptr)]
            return {"type": kind.__name__, "shape": [int(n) for n in value.shape], "parts": parts}
        if kind is np.random.RandomState:
            return {"type": "RandomState", "state": self.encode(value.get_state(legacy=False), where)}
        if kind is np.random.Generator:
            return {"type": "Generator", "state": self.encode(value.bit_generator.state, where)}
        if small := small_values.take_apart(value):
            return {"type": small[0], "items": self._encode(small[1], where)}
        return self._encode_object(value, where)

    def _encode_array(self, value: Any, where: str) -> dict[str, Any]:
        if isinstance(value, np.generic):
            return {"type": "scalar", "array": self._encode_array(np.asarray(value), where)}
        if isinstance(value, np.ma.MaskedArray):
            parts = [self._encode_array(part, where) for part in (value.data, np.ma.getmaskarray(value))]
            return {"type": "masked", "parts": parts}
        if value.dtype.kind in "OT":
            items = self.encode(value.ravel().tolist(), where)
            return {"type": "objects", "shape": list(value.shape), "items": items}
        if value.dtype.kind not in "biufUSMm":
            raise ValueError(f"Cannot save {where}: a model file holds no arrays of {value.dtype}.")
        if id(value) not in self._positions:
            self._positions[id(value)] = len(self.arrays)
            self.arrays.append(value)
        return {"type": "array", "index": self._positions[id(value)]}

    def _encode_object(self, value: Any, where: str) -> dict[str, Any]:
        if name := scikit_learn.part_name(value):
            return {"type": name, "state": self._members(scikit_learn.state_of(value), where)}
        name = name_of(type(value))
        if name is None:
            raise ValueError(f"Cannot save {where}: {_refusal(value, where.rpartition('.')[2])}")
        tree: dict[str, Any] = {"type": name}
        arguments, foreign = _arguments(value), scikit_learn.is_its_estimator(type(value))
        if foreign:
            state = scikit_learn.state_of(value)
        else:
            state = value.__getstate__() if isinstance(value, KernelLearner) else vars(value)
        fitted = {key: item for key, item in state.items() if is_fitted_attribute(key)}
        if "_compact" in state:
            tree["compact"] = state["_compact"]
        tree |= {"arguments": self._members(arguments, where), "fitted": self._members(fitted, where)}
        if foreign:
            if reason := scikit_learn.unsafe_member(state):
                raise ValueError(f"Cannot save {where}: {reason}")
            rest = {key: item for key, item in state.items() if key not in arguments and key not in fitted}
            tree |= {"state": self._members(rest, where), "changed": scikit_learn.changed(value, arguments)}
        elif output := _chosen_output(value):
            tree["output"] = output
        return tree

    def _members(self, members: dict[str, Any], where: str) -> dict[str, Any]:
        return {key: self.encode(item, f"{where}.{key}") for key, item in members.items()}


def _chosen_output(value: Any) -> str | None:
    """What ``set_output`` was given. There is no getter, so this finds the call that changes nothing."""
    if isinstance(value, TransformerMixin):
        for output in ("default", "pandas", "polars"):
            if joblib.hash(clone(value).set_output(transform=output)) == joblib.hash(clone(value)):
                return output
    return None


def _refusal(value: Any, member: str) -> str:
    kind = type(value)
    if hasattr(value, "best_estimator_"):
        return f"a model file cannot hold a {kind.__name__}. Save its best_estimator_."
    if kind.__module__.startswith("sklearn.svm"):
        return f"it is scikit-learn's {kind.__name__}. Convert the model with widemargin.from_sklearn first."
    if callable(value):
        name = getattr(value, "__qualname__", None) or repr(value)
        cure = (
            "Use a name or an object from widemargin.kernels" if "kernel" in member else "Use a built-in one"
        )
        return (
            f"it is the function {name}, and a model file holds no code. {cure} in its place, or pickle "
            "the model."
        )
    return (
        f"a model file cannot hold a {kind.__module__}.{kind.__qualname__}. Replace it, or pickle the model."
    )


class Decoder:
    """Turns trees back into values."""

    def __init__(self, arrays: list[NDArray[Any]], conversion: Conversion | None = None) -> None:
        self._conversion = conversion or Conversion(sklearn.__version__)
        self._depth = self._estimators = 0
        self._builders: dict[str, Callable[[dict[str, Any]], Any]] = {
            # scikit-learn tells a missing value by its identity.
            "float": lambda tree: np.nan if tree["value"] == "nan" else float(tree["value"]),
            "bytes": lambda tree: bytes.fromhex(tree["hex"]),
            "dict": lambda tree: dict(map(self._items, tree["items"])),
            "Bunch": lambda tree: Bunch(**dict(map(self._items, tree["items"]))),
            "array": lambda tree: arrays[tree["index"]],
            "scalar": lambda tree: self.decode(tree["array"])[()],
            "masked": lambda tree: np.ma.MaskedArray(*self._arrays(tree["parts"], 2)),
            "objects": lambda tree: np.fromiter(self._items(tree["items"]), object).reshape(tree["shape"]),
            "RandomState": self._decode_random,
            "Generator": self._decode_random,
            **dict.fromkeys(_SPARSE, self._decode_sparse),
        }

    def decode(self, tree: Any) -> Any:
        if not isinstance(tree, list | dict):
            return tree
        if self._depth > _MOST_VALUE_DEPTH or self._estimators > _MOST_ESTIMATOR_DEPTH:
            raise RecursionError(TOO_DEEP)
        if isinstance(tree, dict) and tree["type"] in (
            "widemargin.kernels.Sum",
            "widemargin.kernels.Product",
        ):
            # Release 0.1.0 nested long sums too, as deep as the stack allowed.
            operands = tree["arguments"]
            return class_named(tree["type"])(self.decode(operands["left"]), self.decode(operands["right"]))
        self._depth += 1
        if isinstance(tree, list):
            value: Any = self._items(tree)
        elif (kind := tree["type"]) in small_values.BUILDERS:
            value = small_values.BUILDERS[kind](*self._items(tree["items"]))
        elif kind in scikit_learn.PARTS:
            value = scikit_learn.restored(scikit_learn.new_part(kind), self._members(tree["state"]))
            value = self._conversion.state(value, tree)
        else:
            value = self._builders.get(kind, self._decode_object)(tree)
        self._depth -= 1
        return value

    def _items(self, items: Any) -> list[Any]:
        """Only a list is taken, since a range would stand for far more items than the file holds."""
        if not isinstance(items, list):
            raise ValueError("it has something else where a list belongs.")
        return [self.decode(item) for item in items]

    def _arrays(self, items: Any, count: int) -> list[Any]:
        parts = self._items(items)
        if len(parts) != count or not all(isinstance(part, np.ndarray) for part in parts):
            raise ValueError(f"it has something else where {count} arrays belong.")
        return parts

    def _members(self, members: dict[str, Any]) -> dict[str, Any]:
        return {name: self.decode(item) for name, item in members.items()}

    def _decode_sparse(self, tree: dict[str, Any]) -> Any:
        matrix = _SPARSE[tree["type"]](tuple(self._arrays(tree["parts"], 3)), shape=tuple(tree["shape"]))
        check_sparse_indices(matrix)
        return matrix

    def _decode_random(self, tree: dict[str, Any]) -> Any:
        state = self.decode(tree["state"])
        if state["bit_generator"] not in _BIT_GENERATORS:
            raise ValueError(f"it holds the unknown random generator {state['bit_generator']!r}.")
        # NumPy trusts a generator's position in its buffer.
        if not (0 <= state["state"].get("pos", 0) <= 624 and 0 <= state.get("buffer_pos", 0) <= 4):
            raise ValueError("its random generator has an impossible state.")
        bits = getattr(np.random, state["bit_generator"])()
        if tree["type"] == "Generator":
            bits.state = state
            return np.random.Generator(bits)
        generator = np.random.RandomState(bits)
        generator.set_state(state)
        return generator

    def _decode_object(self, tree: dict[str, Any]) -> Any:
        kind = class_named(tree["type"])
        if "memory" in tree["arguments"] or not all(map(is_fitted_attribute, tree["fitted"])):
            raise ValueError(f"its {tree['type']} has a member that no model file may set.")
        self._estimators += issubclass(kind, BaseEstimator)
        arguments, fitted = self._members(tree["arguments"]), self._members(tree["fitted"])
        if scikit_learn.is_its_estimator(kind):
            value = kind(**self._conversion.arguments(kind, arguments, tree.get("changed")))
            scikit_learn.restored(value, fitted | self._members(tree.get("state", {})))
            value = self._conversion.state(value, tree)
        elif kind.__name__ == "BSpline" and np.ptp(arguments["t"]) == 0:
            # A constant feature's knots are all equal, which the constructor refuses. It checks the rest.
            spline = kind(**arguments | {"t": np.arange(len(arguments["t"]))})
            knots = np.full(len(spline.t), float(arguments["t"][0]))
            value = kind.construct_fast(knots, spline.c, spline.k, spline.extrapolate)
        else:
            value = kind(**arguments)
            vars(value).update(fitted)
        self._estimators -= issubclass(kind, BaseEstimator)
        if isinstance(value, KernelLearner):
            value.__setstate__(vars(value) | {"_compact": tree.get("compact", ())})
        if not tree["type"].startswith("sklearn."):
            check_fitted_arrays(kind.__name__, vars(value))
        if "output" in tree:
            value.set_output(transform=tree["output"])
        return value
