"""Kernel functions, a test of Mercer's condition, and the explicit polynomial feature map."""

from typing import TYPE_CHECKING

from widemargin._lazy_names import lazy_names
from widemargin.kernels.functions import Constant, Gaussian, Kernel, Linear, Polynomial, Product, Sigmoid, Sum
from widemargin.kernels.scaled import PowerExponential, Scaled
from widemargin.kernels.similarities import Chi2, Cosine, Intersection, Laplacian, MinMax, Tanimoto

if TYPE_CHECKING:
    from widemargin.kernels.mercer import MercerCheck, check_mercer
    from widemargin.kernels.polynomial_map import PolynomialMap, count_monomials

# These load on first use, so that the solver can start without scikit-learn.
_HOMES = {
    "MercerCheck": "mercer",
    "check_mercer": "mercer",
    "PolynomialMap": "polynomial_map",
    "count_monomials": "polynomial_map",
}

__all__ = [
    "Chi2",
    "Constant",
    "Cosine",
    "Gaussian",
    "Intersection",
    "Kernel",
    "Laplacian",
    "Linear",
    "MercerCheck",
    "MinMax",
    "Polynomial",
    "PolynomialMap",
    "PowerExponential",
    "Product",
    "Scaled",
    "Sigmoid",
    "Sum",
    "Tanimoto",
    "check_mercer",
    "count_monomials",
]
__getattr__ = lazy_names(__name__, _HOMES)


def __dir__() -> list[str]:
    return __all__
