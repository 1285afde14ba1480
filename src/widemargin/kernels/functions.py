"""The kernel functions, as plain values.

Each is a function of one of the sums in `widemargin.kernels.additive`. For those in this module it is the dot
product, so an engine computes one matrix product however they are combined.
"""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, ClassVar, TypeVar

import numpy as np

from widemargin._arrays import Floats, Matrix, sparse
from widemargin.kernels.additive import Additive, FeatureSum, Pairs, ScaledDot, pairs_of

_Result = TypeVar("_Result")
# Each kernel or number in an expression costs a pass over every block of values, so their number is limited.
_MOST_TERMS = 10_000


def require(name: str, value: Any, least: float = -math.inf) -> None:
    if not isinstance(value, Real) or not math.isfinite(value) or float(value) < least:
        bound = "" if least == -math.inf else f" of at least {least:g}"
        raise ValueError(f"{name} must be a finite number{bound}, not {value!r}.")


class Kernel:
    """A kernel function. Call it on two blocks of points; add and multiply kernels, or scale them.

    A subclass of your own defines ``__call__(X, Y)``. Estimators then treat it as a function.

    Notes
    -----
    An estimator's ``kernel`` may also be a plain function of two blocks of points, which returns their matrix
    of kernel values. Unlike a plain function, a subclass can be added to other kernels and multiplied by
    them.

    The function gets rows of ``X`` in the type and dtype that they came in, and must not change them. They
    need not be numbers. Convert small integers before you multiply them, or they may overflow. A function
    that fails on lists of numbers, such as ``U @ V.T``, is called again with float64 arrays.

    ``k(u, v)`` must depend on ``u`` and ``v`` alone, so compute any width or scale outside the function. A
    fit asks for a few values twice. It refuses a function whose values change with the block, one whose
    result has the wrong shape, and one that takes two single points.

    The function is called from one thread. A call asks for at most 4 million values, and asks for the whole
    matrix only if that has at most 512 rows. What is asked for depends on whether the matrix fits in five
    sixths of ``cache_size``, at 4 bytes a value if the function returns float32, and otherwise 8.

    - If it fits, no value is asked for twice after the trial, except for one that may be needed to learn the
      type. Mostly only one of ``k(u, v)`` and ``k(v, u)`` is asked for. Rows come in batches as the solver
      needs them, and once it has needed a third of them, all the rest are computed.
    - If it fits and ``X`` is an array of up to 2,500 rows, or of up to 20 rows for each feature, one triangle
      of the matrix is computed at once, in square blocks of up to 2,048 rows. ``max_time`` cannot cut the
      first band of blocks short.
    - If it does not fit, rows are cached while there is room. The values of each round's working set are
      computed again, and the solver runs on one thread.

    Examples
    --------
    >>> kernel = 2 * Linear() + Gaussian(sigma=1.0)
    >>> kernel([[1.0, 0.0]], [[1.0, 0.0]])
    array([[3.]])
    """

    __module__ = "widemargin.kernels"

    # NumPy scalars on the left of + and * defer to this class.
    __array_ufunc__ = None
    # The nodes of the expression: its terms and its operators.
    _n_parts = 1
    # Whether the engines can compute it themselves. Otherwise they call it, as they do a function.
    _has_formula = False
    # The traits of a term. A sum or product answers through its terms.
    _native_kind: ClassVar[int]  # its position in `Kind`, in native/tiles/kernel_function.hpp
    _additive: ClassVar[FeatureSum] = Additive.DOT
    _of_differences: ClassVar[bool] = False  # it depends on u − v alone
    _of_distances: ClassVar[bool] = False  # it is a function of its additive kernel's distance
    _normalised: ClassVar[bool] = False  # it divides by the points' norms
    _non_negative: ClassVar[bool] = False  # it refuses negative features
    _keeps_bytes: ClassVar[bool] = False  # Boolean and uint8 rows stay one byte a value, also in the model
    _least_length: ClassVar[float] = 0.0  # its values can reach the square of this, however short the points

    def __init_subclass__(cls) -> None:
        cls._has_formula = hasattr(cls, "_native_kind") and cls.__call__ is Kernel.__call__

    def __call__(self, X: Matrix, Y: Matrix = None) -> Floats:
        """The matrix of ``k(x, y)`` in float64, for the rows of ``X`` and ``Y`` (by default ``X``)."""
        U, V = _as_points(X), _as_points(X if Y is None else Y)
        for points in (U, V):
            self._check_signs(points)
        pairs = {additive: pairs_of(additive, U, V, self._uses_distances) for additive in self._additives}
        return np.asarray(self._evaluate(pairs, np))

    def __add__(self, other: "Kernel | float") -> "Kernel":
        return Sum(self, _as_kernel(other))

    def __radd__(self, other: float) -> "Kernel":
        return Sum(_as_kernel(other), self)

    def __mul__(self, other: "Kernel | float") -> "Kernel":
        return Product(self, _as_kernel(other))

    def __rmul__(self, other: float) -> "Kernel":
        return Product(_as_kernel(other), self)

    def _formula(self, pairs: Pairs, xp: Any) -> Any:
        """The values from those of one additive kernel, in the array library ``xp``."""
        raise TypeError(
            f"The kernel {type(self).__name__} must define __call__(X, Y), which returns their matrix."
        )

    def _numbers(self) -> tuple[float, float, float]:
        """A node's gamma, offset and exponent, for the native core."""
        offset = getattr(self, "coef0", getattr(self, "value", 0))
        return getattr(self, "gamma", 0), offset, getattr(self, "degree", 0)

    def _rounding_growth(self, norm: float, most_exponent: float) -> float:
        """How many rounding errors a term adds, for points of this norm. Exponents count up to a limit."""
        # A ratio has the errors of its product and of two norms.
        return 3 if self._normalised else 0

    def _evaluate(self, pairs: Mapping[FeatureSum, Pairs], xp: Any) -> Any:
        """The whole expression's values, from the pairs for each of its `_additives`."""
        # A constant takes only their shape, so any pairs serve it.
        first = next(iter(pairs.values()))
        return self._fold(lambda term: term._formula(pairs.get(term._additive, first), xp), _combined)

    def _check_signs(self, X: Matrix) -> None:
        """Refuse negative features if a term needs none. ``X`` may be on a device."""
        strict = next((term for term in self._postfix() if term._non_negative), None)
        values = X.data if sparse.issparse(X) else X
        if strict and values.size and values.dtype.kind != "u" and (least := float(values.min())) < 0:
            raise ValueError(
                f"Negative values in data passed to the {type(strict).__name__} kernel: X has {least:g}. "
                "Give counts or histograms, without centring them, or use the Laplacian kernel."
            )

    def _postfix(self) -> tuple["Kernel", ...]:
        """Every node of the expression, operands first."""
        return (self,)

    def _fold(
        self, of_term: Callable[[Any], _Result], combine: Callable[[Any, _Result, _Result], _Result]
    ) -> _Result:
        """``of_term`` of each term, joined by ``combine(node, left, right)``.

        A long sum is as deep as it is long, so nothing here walks an expression by recursion.
        """
        stack: list[_Result] = []
        for node in self._postfix():
            stack.append(
                combine(node, stack.pop(-2), stack.pop()) if isinstance(node, _Combination) else of_term(node)
            )
        return stack[0]

    @property
    def _terms(self) -> list["Kernel"]:
        """Those that depend on the points."""
        return [node for node in self._postfix() if not isinstance(node, _Combination | Constant)]

    @property
    def _additives(self) -> list[FeatureSum]:
        return list(dict.fromkeys(term._additive for term in self._terms)) or [Additive.DOT]

    @property
    def _scaled_dots(self) -> list[ScaledDot]:
        return [additive for additive in self._additives if isinstance(additive, ScaledDot)]

    @property
    def _of_dots(self) -> bool:
        """Whether dot products are all that it needs."""
        return all(term._additive == Additive.DOT for term in self._terms)

    @property
    def _uses_distances(self) -> bool:
        return any(term._of_distances for term in self._terms)

    @property
    def _uses_norms(self) -> bool:
        """Whether a feature counts even where the other point has none."""
        return any(term._of_distances or term._normalised for term in self._terms)

    @property
    def _shift_invariant(self) -> bool:
        return all(term._of_differences for term in self._terms)

    def _may_centre(self, may_shift: bool) -> bool:
        """Whether the points may be moved. ``may_shift`` says that all coefficients will sum to zero."""
        return self._shift_invariant or (may_shift and isinstance(self, Linear))

    @property
    def _positive(self) -> bool:
        """Whether every Gram matrix is sure to be positive semi-definite."""
        return True


def _as_points(X: Matrix) -> Matrix:
    if sparse.issparse(X):
        X = sparse.csr_array(X, dtype=np.float64, copy=True)
        X.sum_duplicates()
        X.eliminate_zeros()
        return X
    return np.atleast_2d(np.asarray(X, dtype=np.float64))


def _growth_of_exponent(gamma: float, norm: float, most: float) -> float:
    """The exponent's absolute error, which grows with its terms, becomes the value's relative error."""
    return min(2 * float(gamma) * norm, most) if gamma > 0 else 0.0


def _combined(node: Kernel, left: Any, right: Any) -> Any:
    return left + right if isinstance(node, Sum) else left * right


def _as_kernel(value: "Kernel | float") -> Kernel:
    return value if isinstance(value, Kernel) else Constant(value)


@dataclass(frozen=True)
class Constant(Kernel):
    """``k(u, v) = value``: what a number stands for in a sum or a product of kernels."""

    __module__ = "widemargin.kernels"
    _native_kind = 0
    value: float = 1.0

    def __post_init__(self) -> None:
        require("A kernel's weight", self.value, 0)

    def _formula(self, pairs: Pairs, xp: Any) -> Any:
        return xp.full_like(pairs.products, self.value)


@dataclass(frozen=True)
class Linear(Kernel):
    """``k(u, v) = u·v``."""

    __module__ = "widemargin.kernels"
    _native_kind = 1

    def _formula(self, pairs: Pairs, xp: Any) -> Any:
        return pairs.products


@dataclass(frozen=True)
class Polynomial(Kernel):
    """``k(u, v) = (gamma u·v + coef0) ** degree``.

    With ``coef0 = 0`` its features are the monomials of exactly that degree; with ``coef0 > 0``, up to it.
    """

    __module__ = "widemargin.kernels"
    _native_kind = 2
    degree: int = 3
    gamma: float = 1.0
    coef0: float = 0.0

    def __post_init__(self) -> None:
        if not isinstance(self.degree, Integral) or self.degree < 0:
            raise ValueError(f"degree must be a whole number of at least 0, not {self.degree!r}.")
        require("gamma", self.gamma, 0)
        require("coef0", self.coef0)

    def _formula(self, pairs: Pairs, xp: Any) -> Any:
        return (float(self.gamma) * pairs.products + float(self.coef0)) ** int(self.degree)

    def _rounding_growth(self, norm: float, most_exponent: float) -> float:
        return self.degree

    @property
    def _positive(self) -> bool:
        return not self.coef0 < 0 < self.degree


@dataclass(frozen=True)
class Exponential(Kernel):
    """``exp(−gamma × distance)``, with the distance of the additive kernel."""

    _of_distances = True
    gamma: float = 1.0

    def __post_init__(self) -> None:
        require("gamma", self.gamma, 0)

    def _formula(self, pairs: Pairs, xp: Any) -> Any:
        return xp.exp(-float(self.gamma) * pairs.distances)

    def _rounding_growth(self, norm: float, most_exponent: float) -> float:
        return _growth_of_exponent(self.gamma, norm, most_exponent)


@dataclass(frozen=True, init=False)
class Gaussian(Exponential):
    """``k(u, v) = exp(−gamma ‖u − v‖²)``. Give ``gamma`` (by default 1) or the width ``sigma``.

    The two are related by ``gamma = 1 / (2 sigma²)``.

    Examples
    --------
    >>> Gaussian(sigma=0.5)
    Gaussian(gamma=2.0)
    """

    __module__ = "widemargin.kernels"
    _native_kind = 3
    _of_differences = True

    def __init__(self, gamma: float | None = None, *, sigma: float | None = None) -> None:
        if sigma is not None:
            if gamma is not None:
                raise ValueError("Give gamma or sigma, not both: gamma = 1 / (2 sigma²).")
            require("sigma", sigma, 1e-150)
            gamma = 0.5 / sigma / sigma
        object.__setattr__(self, "gamma", 1.0 if gamma is None else gamma)
        self.__post_init__()

    @property
    def sigma(self) -> float:
        """The width: ``gamma = 1 / (2 sigma²)``."""
        return math.sqrt(0.5 / self.gamma) if self.gamma else math.inf


@dataclass(frozen=True)
class Sigmoid(Kernel):
    """``k(u, v) = tanh(gamma u·v + coef0)``. It is not positive semi-definite in general."""

    __module__ = "widemargin.kernels"
    _native_kind = 4
    _least_length = 1.0
    gamma: float = 1.0
    coef0: float = 0.0

    def __post_init__(self) -> None:
        require("gamma", self.gamma, 0)
        require("coef0", self.coef0)

    def _formula(self, pairs: Pairs, xp: Any) -> Any:
        return xp.tanh(float(self.gamma) * pairs.products + float(self.coef0))

    def _rounding_growth(self, norm: float, most_exponent: float) -> float:
        return _growth_of_exponent(self.gamma, norm, most_exponent)

    @property
    def _positive(self) -> bool:
        return False


@dataclass(frozen=True, eq=False, repr=False)
class _Combination(Kernel):
    left: Kernel
    right: Kernel

    def __post_init__(self) -> None:
        if not (isinstance(self.left, Kernel) and isinstance(self.right, Kernel)):
            raise ValueError(f"A {type(self).__name__} takes two kernels. For a number, use Constant.")
        object.__setattr__(self, "_n_parts", self.left._n_parts + self.right._n_parts + 1)
        object.__setattr__(self, "_has_formula", self.left._has_formula and self.right._has_formula)
        if self._n_parts >= 2 * _MOST_TERMS:
            raise ValueError(f"A kernel can combine at most {_MOST_TERMS:,} kernels and numbers.")

    def __call__(self, X: Matrix, Y: Matrix = None) -> Floats:
        if self._has_formula:
            return super().__call__(X, Y)
        Y = X if Y is None else Y
        return np.asarray(
            self._fold(lambda term: term.value if isinstance(term, Constant) else term(X, Y), _combined)
        )

    def _postfix(self) -> tuple[Kernel, ...]:
        nodes: list[Kernel] = []
        waiting: list[Kernel] = [self]
        while waiting:
            nodes.append(node := waiting.pop())
            if isinstance(node, _Combination):
                waiting += node.left, node.right
        return tuple(reversed(nodes))

    def _formula(self, pairs: Pairs, xp: Any) -> Any:
        return self._evaluate({Additive.DOT: pairs}, xp)

    @property
    def _positive(self) -> bool:
        return all(term._positive for term in self._terms)

    def __repr__(self) -> str:
        return self._fold(
            repr, lambda node, left, right: f"{type(node).__name__}(left={left}, right={right})"
        )

    def __eq__(self, other: object) -> bool:
        return to_postfix(self) == to_postfix(other) if isinstance(other, _Combination) else NotImplemented

    def __hash__(self) -> int:
        return hash(to_postfix(self))

    def __getstate__(self) -> dict[str, Any]:
        return {"parts": to_postfix(self)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        # A pickle of release 0.1.0 holds the two operands.
        vars(self).update(vars(from_postfix(state["parts"])) if "parts" in state else state)
        self.__post_init__()


class Sum(_Combination):
    """``left + right``."""

    __module__ = "widemargin.kernels"
    _native_kind = 5


class Product(_Combination):
    """``left * right``."""

    __module__ = "widemargin.kernels"
    _native_kind = 6


def to_postfix(kernel: Kernel) -> tuple[Any, ...]:
    """The expression in postfix order: its terms, and the class `Sum` or `Product` for each operator."""
    return tuple(type(node) if isinstance(node, _Combination) else node for node in kernel._postfix())


def from_postfix(parts: Iterable[Any]) -> Any:
    """The kernel that `to_postfix` gave these parts for."""
    stack: list[Any] = []
    for part in parts:
        stack.append(part(stack.pop(-2), stack.pop()) if isinstance(part, type) else part)
    if len(stack) != 1 or not isinstance(stack[0], Kernel):
        raise ValueError("The terms and operators do not make one kernel.")
    return stack[0]
