"""LIBSVM's model file, as plain values in its own order and signs.

For the pair of classes ``i < j`` the score is ``Σ coefficient · k(vector, x) − rho``, and a positive one is
a vote for ``i``. The coefficients are the table that `widemargin.models.pairs` describes.
"""

import warnings
from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np

from widemargin._arrays import Floats, Indices, Matrix, dense
from widemargin.io.libsvm.header import Header, ModelFormat
from widemargin.io.libsvm.text import format_rows, parse_rows
from widemargin.io.streams import PathLike, atomic_write, open_input, source_name
from widemargin.kernels import Kernel
from widemargin.kernels.registry import KERNELS
from widemargin.models.pairs import reordered_pairs

#: The loss of each of LIBSVM's types.
LOSSES = {
    "c_svc": "hinge",
    "nu_svc": "nu_hinge",
    "one_class": "one_class",
    "epsilon_svr": "epsilon_insensitive",
    "nu_svr": "nu_insensitive",
}
# In the order of svm-train's -s and -t.
SVM_TYPES = tuple(LOSSES)
KERNEL_TYPES = ("linear", "polynomial", "rbf", "sigmoid", "precomputed")
KERNEL_CLASSES = {name: KERNELS[name.replace("polynomial", "poly")] for name in KERNEL_TYPES[:-1]}
# The scores that divide a one-class model's probabilities into tenths.
N_DENSITY_MARKS = 10
LIBSVM = ModelFormat(
    "LIBSVM",
    "svm_type kernel_type degree gamma coef0 nr_class total_sv rho label probA probB "
    "prob_density_marks nr_sv",
    "SV",
)


def _settings_of(kernel_type: str) -> list[str]:
    kind: Any = KERNEL_CLASSES.get(kernel_type)
    return [each.name for each in fields(kind)] if kind else []


def _no_floats() -> Floats:
    return np.empty(0)


def _no_indices() -> Indices:
    return np.empty(0, np.int64)


@dataclass(frozen=True)
class LibsvmModel:
    """What a model file says. An array that it lacks is empty.

    A column of ``vectors`` is a feature's index, so the first is usually empty. With a precomputed kernel it
    is the only one, and holds each vector's serial number.
    """

    svm_type: str
    kernel_type: str
    vectors: Matrix
    coefficients: Floats
    rho: Floats
    degree: int = 3
    gamma: float = 0.0
    coef0: float = 0.0
    labels: Indices = field(default_factory=_no_indices)
    counts: Indices = field(default_factory=_no_indices)
    prob_a: Floats = field(default_factory=_no_floats)
    prob_b: Floats = field(default_factory=_no_floats)
    density_marks: Floats = field(default_factory=_no_floats)

    @property
    def is_classifier(self) -> bool:
        return self.svm_type.endswith("svc")

    @property
    def is_regressor(self) -> bool:
        return self.svm_type.endswith("svr")

    @property
    def has_probabilities(self) -> bool:
        return len(self.prob_a) + len(self.density_marks) > 0 or len(self.labels) == 1

    @property
    def kernel(self) -> Kernel:
        """The kernel, unless it is precomputed."""
        return KERNEL_CLASSES[self.kernel_type](**self.kernel_settings)

    @property
    def kernel_settings(self) -> dict[str, float]:
        return {name: getattr(self, name) for name in _settings_of(self.kernel_type)}

    @property
    def serial_numbers(self) -> Indices:
        """With a precomputed kernel, each vector's row in the training file, from 1."""
        return np.asarray(dense(self.vectors[:, :1]).ravel(), np.int64)

    def reordered(self, labels: Indices) -> "LibsvmModel":
        """The same classifier with its classes in another order. A pair that swaps changes its sign."""
        if np.array_equal(labels, self.labels):
            return self
        k = len(labels)
        by_label = np.argsort(self.labels)
        old = by_label[np.searchsorted(self.labels, labels, sorter=by_label)]
        starts = np.cumsum(self.counts) - self.counts
        members = [starts[c] + np.arange(self.counts[c]) for c in old]
        blocks = []
        for new, own in enumerate(old):
            others = np.delete(old, new)
            swapped = (others > own) != (np.arange(k - 1) >= new)
            block = self.coefficients[np.ix_(others - (others > own), members[new])]
            blocks.append(np.where(swapped[:, None], 0.0 - block, block))

        pairs, signs = reordered_pairs(old)
        return replace(
            self,
            vectors=self.vectors[np.concatenate(members)],
            coefficients=np.hstack(blocks),
            rho=signs * self.rho[pairs],
            labels=labels,
            counts=self.counts[old],
            # 1 − 1 / (1 + exp(A f + B)) = 1 / (1 + exp(A (−f) − B))
            prob_a=self.prob_a[pairs] if len(self.prob_a) else self.prob_a,
            prob_b=signs * self.prob_b[pairs] if len(self.prob_b) else self.prob_b,
        )


def write_model(model: LibsvmModel, path: PathLike) -> None:
    """LIBSVM rounds its vectors to 8 digits. Here they keep every digit."""
    header = [f"svm_type {model.svm_type}", f"kernel_type {model.kernel_type}"]
    header += [f"{name} {value:.17g}" for name, value in model.kernel_settings.items()]
    header += [f"nr_class {len(model.coefficients) + 1}", f"total_sv {model.vectors.shape[0]}"]
    lists = {
        "rho": model.rho + 0.0,
        "label": model.labels,
        "probA": model.prob_a,
        "probB": model.prob_b,
        "prob_density_marks": model.density_marks,
        "nr_sv": model.counts,
    }
    for name, values in lists.items():
        if len(values) or name == "rho":
            header.append(name + "".join(f" {value:.17g}" for value in values))
    with atomic_write(path) as file:
        file.write("\n".join([*header, "SV\n"]).encode())
        file.writelines(format_rows(model.coefficients.T + 0.0, model.vectors))


def read_model(path: PathLike) -> LibsvmModel:
    """Read and check a model file, which may be compressed."""
    with open_input(path) as file:
        content = LIBSVM.read(file, source_name(path))
    return parse_model(content, source_name(path), dense_if_small=True)


def parse_model(content: bytes, name: str, dense_if_small: bool = False) -> LibsvmModel:
    """Parse and check the content of the model file ``name``."""
    header, body, first_line = LIBSVM.split(content, name)
    svm_type, kernel_type = header.choice("svm_type", SVM_TYPES), header.choice("kernel_type", KERNEL_TYPES)
    k, total = int(header.integers("nr_class", 1, least=1)[0]), int(header.integers("total_sv", 1)[0])
    if k != 2 and not svm_type.endswith("svc"):
        raise header.fault("nr_class", f"must be 2 for {svm_type}")
    rho = header.floats("rho", k * (k - 1) // 2)

    coefficients, entries, lines, _ = parse_rows(body, name, k - 1, first_line)
    vectors = entries.dense_if_small() if dense_if_small else entries.tocsr()
    if len(lines) != total or len(coefficients) != total * (k - 1):
        raise ValueError(
            f"{name} is truncated or corrupt: total_sv is {total}, but {len(lines)} vectors follow."
        )
    if not content.rstrip(b" \t").endswith((b"\n", b"\r")):
        warnings.warn(f"{name} may be truncated: its last line has no line break.", stacklevel=2)
    if kernel_type == "precomputed":
        serials = vectors[:, :1].sum(axis=1)
        if len(bad := np.flatnonzero((serials < 1) | (serials >= 2**31) | (serials % 1 != 0))):
            raise ValueError(f"{name}, line {lines[bad[0]]}: the vector must be 0:sample_serial_number.")

    needed = _settings_of(kernel_type)
    model = LibsvmModel(
        svm_type,
        kernel_type,
        vectors,
        np.ascontiguousarray(coefficients.reshape(total, k - 1).T),
        rho,
        degree=int(header.integers("degree", 1)[0]) if "degree" in needed else 3,
        gamma=float(header.floats("gamma", 1, least=0)[0]) if "gamma" in needed else 0.0,
        coef0=float(header.floats("coef0", 1)[0]) if "coef0" in needed else 0.0,
    )
    if model.is_classifier:
        return _with_classes(model, header, k)
    if model.is_regressor and "probA" in header:
        return replace(model, prob_a=header.floats("probA", 1))
    if not model.is_regressor and "prob_density_marks" in header:
        return replace(model, density_marks=header.floats("prob_density_marks", N_DENSITY_MARKS))
    return model


def _with_classes(model: LibsvmModel, header: Header, k: int) -> LibsvmModel:
    labels, counts = header.labels(k), header.integers("nr_sv", k)
    if counts.sum() != model.vectors.shape[0]:
        raise header.fault("nr_sv", "does not add up to total_sv")
    model = replace(model, labels=labels, counts=counts)
    if "probA" in header or "probB" in header:
        n_pairs = len(model.rho)
        return replace(model, prob_a=header.floats("probA", n_pairs), prob_b=header.floats("probB", n_pairs))
    return model
