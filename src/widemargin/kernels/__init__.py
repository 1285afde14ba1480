"""Kernel functions, a test of Mercer's condition, and the explicit polynomial feature map.

An estimator's ``kernel`` is one of the names below, an object of this module, a function of your own (see
`Kernel`), or ``"precomputed"``.

| Name | Object | Typical data |
|---|---|---|
| ``"linear"`` | `Linear` | text, and other wide sparse rows |
| ``"poly"`` | `Polynomial` | features whose products matter |
| ``"rbf"`` | `Gaussian` | numbers on one scale |
| ``"sigmoid"`` | `Sigmoid` | |
| ``"tanimoto"`` | `Tanimoto` | fingerprints of bits |
| ``"minmax"`` | `MinMax` | fingerprints of counts |
| ``"intersection"`` | `Intersection` | histograms |
| ``"chi2"`` | `Chi2` | histograms |
| ``"cosine"`` | `Cosine` | text and embeddings |
| ``"laplacian"`` | `Laplacian` | molecular descriptors |

Each works on dense and sparse rows, in every learner that takes a kernel, on every engine, and in model files
and ONNX. LIBSVM's model format has only the first four. Objects can be added, multiplied and scaled, and the
result still runs in the native core. Calling an object gives its matrix, computed in NumPy.

**Gamma.** An estimator's ``gamma``, ``degree`` and ``coef0`` apply only to a kernel that is given by name. An
object has its own, and its default ``gamma`` is 1. ``gamma="scale"`` makes the model independent of the
features' unit, and counts rows by their sample weights:

- For ``"rbf"``, ``"poly"`` and ``"sigmoid"`` it is ``1 / (n_features × X.var())``.
- For ``"laplacian"`` it is ``1 / (n_features × X.std())``.
- For ``"chi2"`` it is ``1 / (n_features × X.mean())``, which is 1 for histograms that sum to 1.

It is 1 if all the values are equal, or for ``"chi2"`` if they are all zero. ``gamma="auto"`` is
``1 / n_features``. The other kernels ignore ``gamma``. `SVCCV` centres its grid for ``"laplacian"`` and
``"chi2"`` on the value of ``"scale"``.

**The last six kernels** of the table are all positive semi-definite, so their fits have a certificate.

- ``"minmax"``, ``"intersection"`` and ``"chi2"`` raise ``ValueError`` for a negative value, in a fit or a
  prediction. The other three allow negative values.
- Under ``"tanimoto"``, ``"cosine"``, ``"minmax"`` and ``"intersection"``, a row of zeros has ``k = 0`` with
  every row, itself included, so its score is the intercept. Under the other two it is an ordinary point.
- A C-ordered Boolean or ``uint8`` array is read in place, and ``support_vectors_`` is then ``uint8``. The
  stored values of a sparse matrix of those types become float32, as do the rows on a GPU.

**A precomputed matrix.** With ``kernel="precomputed"``, ``fit`` takes the Gram matrix of the training rows,
and ``predict`` takes each new row's values against the training rows. A C-ordered float32 or float64 matrix
is read in place, by all threads. A matrix or a function must be symmetric, and is tested on a sample as
`check_mercer` describes.
"""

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
