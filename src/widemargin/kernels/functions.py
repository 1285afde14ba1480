"""The kernel functions, as plain values.

Each is a function of the dot product ``u·v`` and the squared distance ``‖u − v‖²``, so an engine computes one
matrix product however they are combined.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, TypeVar

import numpy as np
from scipy import sparse

from widemargin._arrays import Floats, Matrix

_Result = TypeVar("_Result")
# The most kernels and numbers in one expression. Each costs a pass over every block of kernel values.
_MOST_TERMS = 10_000


def _require(name: str, value: Any, least: float = -math.inf) -> None:
    if not isinstance(value, Real) or not math.isfinite(value) or float(value) < least:
        bound = "" if least == -math.inf else f" of at least {least:g}"
        raise ValueError(f"{name} must be a finite number{bound}, not {value!r}.")


class Kernel(ABC):
    """A kernel function. Call it on two blocks of points; add and multiply kernels, or scale them.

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

    def __call__(self, X: Matrix, Y: Matrix = None) -> Floats:
        """The matrix of ``k(x, y)`` in float64, for the rows of ``X`` and ``Y`` (by default ``X``)."""
        from scipy.spatial.distance import cdist

        U, V = _as_points(X), _as_points(X if Y is None else Y)
        dots = U @ V.T
        dots = dots.toarray() if sparse.issparse(dots) else np.asarray(dots)
        distances = None
        if self._uses_distances and (sparse.issparse(U) or sparse.issparse(V)):
            distances = np.maximum((U * U).sum(axis=1)[:, None] + (V * V).sum(axis=1) - 2 * dots, 0)
        elif self._uses_distances:
            distances = cdist(U, V, "sqeuclidean")
        return np.asarray(self._evaluate(dots, distances, np))

    def __add__(self, other: "Kernel | float") -> "Kernel":
        return Sum(self, _as_kernel(other))

    def __radd__(self, other: float) -> "Kernel":
        return Sum(_as_kernel(other), self)

    def __mul__(self, other: "Kernel | float") -> "Kernel":
        return Product(self, _as_kernel(other))

    def __rmul__(self, other: float) -> "Kernel":
        return Product(_as_kernel(other), self)

    @abstractmethod
    def _evaluate(self, dots: Any, distances: Any, xp: Any) -> Any:
        """Kernel values from dot products and squared distances, in the array library ``xp``."""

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
    def _uses_distances(self) -> bool:
        return any(isinstance(node, Gaussian) for node in self._postfix())

    @property
    def _shift_invariant(self) -> bool:
        return not any(isinstance(node, Linear | Polynomial | Sigmoid) for node in self._postfix())

    @property
    def _positive(self) -> bool:
        """Whether every Gram matrix is sure to be positive semi-definite."""
        return not any(
            isinstance(node, Sigmoid) or (isinstance(node, Polynomial) and node.coef0 < 0 < node.degree)
            for node in self._postfix()
        )


def _as_points(X: Matrix) -> Matrix:
    if sparse.issparse(X):
        return sparse.csr_array(X, dtype=np.float64)
    return np.atleast_2d(np.asarray(X, dtype=np.float64))


def _as_kernel(value: "Kernel | float") -> Kernel:
    return value if isinstance(value, Kernel) else Constant(value)


@dataclass(frozen=True)
class Constant(Kernel):
    """``k(u, v) = value``: what a number stands for in a sum or a product of kernels."""

    __module__ = "widemargin.kernels"
    value: float = 1.0

    def __post_init__(self) -> None:
        _require("A kernel's weight", self.value, 0)

    def _evaluate(self, dots: Any, distances: Any, xp: Any) -> Any:
        return xp.full_like(dots, self.value)


@dataclass(frozen=True)
class Linear(Kernel):
    """``k(u, v) = u·v``."""

    __module__ = "widemargin.kernels"

    def _evaluate(self, dots: Any, distances: Any, xp: Any) -> Any:
        return dots


@dataclass(frozen=True)
class Polynomial(Kernel):
    """``k(u, v) = (gamma u·v + coef0) ** degree``.

    With ``coef0 = 0`` its features are the monomials of exactly that degree; with ``coef0 > 0``, up to it.
    """

    __module__ = "widemargin.kernels"
    degree: int = 3
    gamma: float = 1.0
    coef0: float = 0.0

    def __post_init__(self) -> None:
        if not isinstance(self.degree, Integral) or self.degree < 0:
            raise ValueError(f"degree must be a whole number of at least 0, not {self.degree!r}.")
        _require("gamma", self.gamma, 0)
        _require("coef0", self.coef0)

    def _evaluate(self, dots: Any, distances: Any, xp: Any) -> Any:
        return (float(self.gamma) * dots + float(self.coef0)) ** int(self.degree)


@dataclass(frozen=True, init=False)
class Gaussian(Kernel):
    """``k(u, v) = exp(−gamma ‖u − v‖²)``. Give ``gamma`` (by default 1) or the width ``sigma``.

    Examples
    --------
    >>> Gaussian(sigma=0.5)
    Gaussian(gamma=2.0)
    """

    __module__ = "widemargin.kernels"
    gamma: float

    def __init__(self, gamma: float | None = None, *, sigma: float | None = None) -> None:
        if sigma is not None:
            if gamma is not None:
                raise ValueError("Give gamma or sigma, not both: gamma = 1 / (2 sigma²).")
            _require("sigma", sigma, 1e-150)
            gamma = 0.5 / sigma / sigma
        object.__setattr__(self, "gamma", 1.0 if gamma is None else gamma)
        _require("gamma", self.gamma, 0)

    @property
    def sigma(self) -> float:
        """The width: ``gamma = 1 / (2 sigma²)``."""
        return math.sqrt(0.5 / self.gamma) if self.gamma else math.inf

    def _evaluate(self, dots: Any, distances: Any, xp: Any) -> Any:
        return xp.exp(-float(self.gamma) * distances)


@dataclass(frozen=True)
class Sigmoid(Kernel):
    """``k(u, v) = tanh(gamma u·v + coef0)``. It is not positive semi-definite in general."""

    __module__ = "widemargin.kernels"
    gamma: float = 1.0
    coef0: float = 0.0

    def __post_init__(self) -> None:
        _require("gamma", self.gamma, 0)
        _require("coef0", self.coef0)

    def _evaluate(self, dots: Any, distances: Any, xp: Any) -> Any:
        return xp.tanh(float(self.gamma) * dots + float(self.coef0))


@dataclass(frozen=True, eq=False, repr=False)
class _Combination(Kernel):
    left: Kernel
    right: Kernel

    def __post_init__(self) -> None:
        if not (isinstance(self.left, Kernel) and isinstance(self.right, Kernel)):
            raise ValueError(f"A {type(self).__name__} takes two kernels. For a number, use Constant.")
        object.__setattr__(self, "_n_parts", self.left._n_parts + self.right._n_parts + 1)
        if self._n_parts >= 2 * _MOST_TERMS:
            raise ValueError(f"A kernel can combine at most {_MOST_TERMS:,} kernels and numbers.")

    def _postfix(self) -> tuple[Kernel, ...]:
        nodes: list[Kernel] = []
        waiting: list[Kernel] = [self]
        while waiting:
            nodes.append(node := waiting.pop())
            if isinstance(node, _Combination):
                waiting += node.left, node.right
        return tuple(reversed(nodes))

    def _evaluate(self, dots: Any, distances: Any, xp: Any) -> Any:
        return self._fold(
            lambda term: term._evaluate(dots, distances, xp),
            lambda node, left, right: left + right if isinstance(node, Sum) else left * right,
        )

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


class Product(_Combination):
    """``left * right``."""

    __module__ = "widemargin.kernels"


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
