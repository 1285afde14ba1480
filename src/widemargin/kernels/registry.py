"""Every kernel that has a name, once. Estimators, model files, exports and commands all read this table."""

from dataclasses import fields

from widemargin.kernels.functions import Gaussian, Kernel, Linear, Polynomial, Sigmoid
from widemargin.kernels.similarities import Chi2, Cosine, Intersection, Laplacian, MinMax, Tanimoto

KERNELS: dict[str, type[Kernel]] = {
    "rbf": Gaussian,
    "linear": Linear,
    "poly": Polynomial,
    "sigmoid": Sigmoid,
    "tanimoto": Tanimoto,
    "cosine": Cosine,
    "minmax": MinMax,
    "intersection": Intersection,
    "laplacian": Laplacian,
    "chi2": Chi2,
}


def settings_of(name: str) -> set[str]:
    """Which of ``gamma``, ``degree`` and ``coef0`` the kernel of this name takes."""
    return {field.name for field in fields(KERNELS[name])}  # type: ignore[arg-type]


def is_of_counts(name: object) -> bool:
    """Whether this names a kernel for which a zero is an absent feature, so that centring would spoil it."""
    kind = KERNELS.get(name) if isinstance(name, str) else None
    return kind is not None and (kind._normalised or kind._non_negative)
