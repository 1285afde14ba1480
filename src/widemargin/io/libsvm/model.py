"""LIBSVM's model file, as plain values in its own order and signs.

For the pair of classes ``i < j`` the score is ``Σ coefficient · k(vector, x) − rho``, and a positive one is
a vote for ``i``. The coefficients are the table that `widemargin.models.pairs` describes.
"""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field, fields, replace
from functools import partial
from typing import Any

import numpy as np

from widemargin._arrays import Floats, Indices, Matrix, dense
from widemargin.io.libsvm.header import LIBSVM, TaskByLoss
from widemargin.io.libsvm.rows import n_jobs_for, on_used_columns
from widemargin.io.libsvm.text import parse_rows
from widemargin.io.streams import PathLike
from widemargin.kernels.registry import KERNELS
from widemargin.models.calibration import LibsvmCoupling
from widemargin.models.expansion import KernelFunctions
from widemargin.models.model import Model
from widemargin.models.pairs import pair_coefficients, pair_index, reordered_pairs
from widemargin.models.rules import Rule, Votes

#: The loss of each of LIBSVM's types, in the order of svm-train's -s.
LOSSES = {
    "c_svc": "hinge",
    "nu_svc": "nu_hinge",
    "one_class": "one_class",
    "epsilon_svr": "epsilon_insensitive",
    "nu_svr": "nu_insensitive",
}
#: In the order of -t.
KERNEL_TYPES = ("linear", "polynomial", "rbf", "sigmoid", "precomputed")
KERNEL_NAMES = {KERNELS[name.replace("polynomial", "poly")]: name for name in KERNEL_TYPES[:-1]}
# Up to this many entries, the coefficients of all pairs are a dense array, which spares the import of SciPy.
_MOST_DENSE_COEFFICIENTS = 1 << 16
# The scores that divide a one-class model's probabilities into tenths.
N_DENSITY_MARKS = 10
_absent: Any = partial(np.empty, 0)


def kernel_of(name: str, setting: Callable[[str], Any]) -> Any:
    """A `Kernel`, or "precomputed". ``setting`` is asked only for what this kernel takes."""
    kind: Any = KERNELS.get(name.replace("polynomial", "poly"))
    return kind(**{each.name: setting(each.name) for each in fields(kind)}) if kind else name


@dataclass(frozen=True)
class LibsvmModel(TaskByLoss):
    """What a model file says. An array that it lacks is empty.

    A column of ``vectors``, or of ``X``, is a feature's index, and the two may differ in width. With a
    precomputed kernel ``vectors`` has only the column 0, which holds each one's serial number.
    """

    loss: str
    kernel: Any
    vectors: Matrix
    coefficients: Floats
    rho: Floats
    labels: Indices = field(default_factory=_absent)
    counts: Indices = field(default_factory=_absent)
    prob_a: Floats = field(default_factory=_absent)
    prob_b: Floats = field(default_factory=_absent)
    density_marks: Floats = field(default_factory=_absent)

    @property
    def has_probabilities(self) -> bool:
        return len(self.prob_a) + len(self.density_marks) > 0 or len(self.labels) == 1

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

    def scores(self, X: Matrix) -> Any:
        model, X = self._model_for(X)
        return model.decision_function(X)

    def predict(self, X: Matrix) -> Floats:
        model, X = self._model_for(X)
        return np.asarray(model.predict(X), np.float64)

    def predict_probabilities(self, X: Matrix) -> tuple[Any, Floats]:
        """The predictions, and each class's probability; for one class, of being normal and an outlier."""
        if self.is_classifier:
            model, X = self._model_for(X)
            probabilities = model.predict_proba(X)
            return self.labels[probabilities.argmax(axis=1)], probabilities
        scores = self.scores(X)
        tenths = np.searchsorted(self.density_marks, scores, side="right") / N_DENSITY_MARKS
        normal = np.clip(tenths, 0.001, 0.999)
        return np.where(scores > 0, 1, -1), np.column_stack([normal, 1 - normal])

    def _model_for(self, X: Matrix) -> tuple[Model, Matrix]:
        """The model, with its classes in the file's order, and the points as it takes them."""
        coefficients = self._of_pairs() if self.is_classifier else self.coefficients
        if self.kernel == "precomputed":
            functions = KernelFunctions(self.kernel, None, self.serial_numbers, coefficients)
        else:
            V, X = on_used_columns(self.vectors, X)
            options = {"n_jobs": n_jobs_for(V, X)}
            functions = KernelFunctions(self.kernel, V, np.arange(V.shape[0]), coefficients, options=options)
        model, k = Model(functions, -self.rho, Rule()), len(self.labels)
        if self.is_classifier:
            calibration = LibsvmCoupling(self.prob_a, self.prob_b, k, decides=False)
            return replace(model, rule=Votes(k), classes=self.labels, calibration=calibration), X
        return model if self.is_regressor else model.as_novelty_detector(), X

    def _of_pairs(self) -> Matrix:
        """A row of coefficients for each pair of classes."""
        k, (height, n_vectors) = len(self.labels), self.coefficients.shape
        if len(self.rho) * n_vectors > _MOST_DENSE_COEFFICIENTS:
            return pair_coefficients(self.coefficients, self.counts)
        own, row = np.arange(k).repeat(self.counts), np.arange(height)[:, None]
        table = np.zeros((len(self.rho), n_vectors))
        table[pair_index(own, row + (row >= own), k), np.arange(n_vectors)] = self.coefficients
        return table

    def write(self, path: PathLike) -> None:
        svm_type = next(name for name, loss in LOSSES.items() if loss == self.loss)
        kinds = f"svm_type {svm_type}\nkernel_type {KERNEL_NAMES.get(type(self.kernel), self.kernel)}"
        header = {} if self.kernel == "precomputed" else asdict(self.kernel)
        header |= {"nr_class": len(self.coefficients) + 1, "total_sv": self.vectors.shape[0], "rho": self.rho}
        lists = {"label": self.labels, "probA": self.prob_a, "probB": self.prob_b}
        lists |= {"prob_density_marks": self.density_marks, "nr_sv": self.counts}
        header |= {key: values for key, values in lists.items() if len(values)}
        LIBSVM.write(path, kinds, header, self.coefficients.T, self.vectors)


def parse_model(content: bytes, name: str, dense_if_small: bool = False) -> LibsvmModel:
    """Parse and check the content of the model file ``name``."""
    header, body, first_line = LIBSVM.split(content, name)
    svm_type, kernel_type = header.choice("svm_type", LOSSES), header.choice("kernel_type", KERNEL_TYPES)
    k, total = header.integer("nr_class", least=1), header.integer("total_sv")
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
        raise ValueError(f"{name} seems truncated within its last vector. If it is whole, add a line break.")
    if kernel_type == "precomputed":
        serials = vectors[:, :1].sum(axis=1)
        if len(bad := np.flatnonzero((serials < 1) | (serials >= 2**31) | (serials % 1 != 0))):
            raise ValueError(f"{name}, line {lines[bad[0]]}: the vector must be 0:sample_serial_number.")

    def setting(key: str) -> float:
        return (
            header.integer(key) if key == "degree" else header.number(key, 0 if key == "gamma" else -np.inf)
        )

    table = np.ascontiguousarray(coefficients.reshape(total, k - 1).T)
    model = LibsvmModel(LOSSES[svm_type], kernel_of(kernel_type, setting), vectors, table, rho)
    if model.is_classifier:
        model = replace(model, labels=header.labels(k), counts=header.integers("nr_sv", k))
        if model.counts.sum() != total:
            raise header.fault("nr_sv", "does not add up to total_sv")
    if model.is_classifier and ("probA" in header or "probB" in header):
        return replace(
            model, prob_a=header.floats("probA", len(rho)), prob_b=header.floats("probB", len(rho))
        )
    if model.is_regressor and "probA" in header:
        return replace(model, prob_a=header.floats("probA", 1))
    if svm_type == "one_class" and "prob_density_marks" in header:
        return replace(model, density_marks=header.floats("prob_density_marks", N_DENSITY_MARKS))
    return model
