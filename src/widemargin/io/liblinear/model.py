"""LIBLINEAR's model file, as plain values in its own order and signs.

Each function's score is ``w·x + bias · w_bias − rho``. The file has a line for each feature, from index 1,
with that feature's weight in each function; then, unless ``bias`` is negative, a line of ``w_bias``.
"""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from widemargin._arrays import Floats, Indices, Matrix, dense
from widemargin.io.libsvm.header import LIBLINEAR, TaskByLoss
from widemargin.io.libsvm.rows import n_jobs_for
from widemargin.io.libsvm.text import SparseRows, parse_rows, read_libsvm
from widemargin.io.streams import PathLike, source_name
from widemargin.models.calibration import Softmax
from widemargin.models.linear import LinearFunctions
from widemargin.models.model import Model
from widemargin.models.rules import Rule, class_rule
from widemargin.native.resources import require_memory


@dataclass(frozen=True)
class Solver(TaskByLoss):
    """What a value of ``-s`` minimises. ``dual`` is LIBLINEAR's method: it shapes ``-e`` and reports."""

    name: str
    loss: str
    l1: bool = False
    dual: bool = False

    def n_functions(self, n_classes: int) -> int:
        return 1 if n_classes == 2 and self.loss != "crammer_singer" else n_classes


SOLVERS = {
    0: Solver("L2R_LR", "logistic"),
    1: Solver("L2R_L2LOSS_SVC_DUAL", "squared_hinge", dual=True),
    2: Solver("L2R_L2LOSS_SVC", "squared_hinge"),
    3: Solver("L2R_L1LOSS_SVC_DUAL", "hinge", dual=True),
    4: Solver("MCSVM_CS", "crammer_singer", dual=True),
    5: Solver("L1R_L2LOSS_SVC", "squared_hinge", l1=True),
    6: Solver("L1R_LR", "logistic", l1=True),
    7: Solver("L2R_LR_DUAL", "logistic", dual=True),
    11: Solver("L2R_L2LOSS_SVR", "squared_epsilon_insensitive"),
    12: Solver("L2R_L2LOSS_SVR_DUAL", "squared_epsilon_insensitive", dual=True),
    13: Solver("L2R_L1LOSS_SVR_DUAL", "epsilon_insensitive", dual=True),
    21: Solver("ONECLASS_SVM", "one_class", dual=True),
}
SOLVERS_BY_NAME = {solver.name: solver for solver in SOLVERS.values()}
_FAULTS = defaultdict(
    lambda: "{} is not a finite weight",
    short="the line has too few weights for the classes",
    pair="{} is a weight too many",
)


@dataclass(frozen=True)
class LiblinearModel(TaskByLoss):
    """``coef`` has a row for each function. With two classes, the first is positive for ``labels[0]``."""

    solver: Solver
    coef: Matrix
    bias: float
    bias_weights: Floats
    labels: Indices = field(default_factory=lambda: np.empty(0, np.int64))
    rho: float = 0.0

    @property
    def loss(self) -> str:
        return self.solver.loss

    @property
    def intercept(self) -> Floats:
        return max(self.bias, 0.0) * self.bias_weights - self.rho

    def predict(self, X: Matrix) -> Floats:
        model, X = self._model_for(X)
        with np.errstate(all="ignore"):
            return np.asarray(model.predict(X), np.float64)

    def predict_probabilities(self, X: Matrix) -> tuple[Floats, Floats]:
        """The predictions, and a probability for each of ``labels``, under the logistic loss."""
        model, X = self._model_for(X)
        return self.predict(X), model.predict_proba(X) if len(self.labels) > 1 else np.ones((X.shape[0], 1))

    def _model_for(self, X: Matrix) -> tuple[Model, Matrix]:
        """The model and the rows at one width. Features that only one of them has count for nothing."""
        width = min(X.shape[1], self.coef.shape[1])
        X, coef = (M if M.shape[1] == width else M[:, :width] for M in (X, self.coef))
        intercept = self.intercept
        if len(self.labels) == 2:
            # LIBLINEAR reads only the first function, and there a positive score means the first class.
            coef, intercept = -coef[:1], -intercept[:1]
        model = Model(LinearFunctions(coef, n_jobs_for(X)), intercept, Rule())
        if self.is_classifier:
            rule = class_rule(len(self.labels), "ovr")
            return replace(model, rule=rule, classes=self.labels, calibration=Softmax(each_alone=True)), X
        return model if self.is_regressor else model.as_novelty_detector(), X

    def write(self, path: PathLike) -> None:
        n_functions, n_features = self.coef.shape
        header: dict[str, Any] = {"nr_class": len(self.labels) or 2}
        if self.is_classifier:
            header["label"] = self.labels
        header |= {"nr_feature": n_features, "bias": self.bias}
        if self.loss == "one_class":
            header["rho"] = self.rho
        require_memory(
            32.0 * n_functions * n_features,
            f"A LIBLINEAR model, with weights for every index up to {n_features:,},",
            "Number the features from 1 without gaps.",
        )
        weights = np.vstack([dense(self.coef).T, *[self.bias_weights] * (self.bias >= 0)])
        LIBLINEAR.write(path, f"solver_type {self.solver.name}", header, weights, np.empty((len(weights), 0)))


def read_rows(path: PathLike) -> SparseRows:
    """A data file, whose column ``j`` is the index ``j + 1``. A model has no place for an index 0."""
    rows = read_libsvm(path)
    if rows.first_index == 0:
        line = rows.lines[rows.entries.entry_rows()[rows.entries.indices.argmin()]]
        raise ValueError(
            f"{source_name(path)}, line {line}: there is an index 0, and LIBLINEAR's start at 1. "
            "Add 1 to each index."
        )
    return rows


def parse_model(content: bytes, name: str) -> LiblinearModel:
    """Parse and check the content of the model file ``name``."""
    header, body, first_line = LIBLINEAR.split(content, name)
    solver = SOLVERS_BY_NAME[header.choice("solver_type", SOLVERS_BY_NAME)]
    k = header.integer("nr_class", least=1)
    if k != 2 and not solver.is_classifier:
        raise header.fault("nr_class", f"must be 2 for {solver.name}")
    labels = header.labels(k) if solver.is_classifier else np.empty(0, np.int64)
    n_features, bias = header.integer("nr_feature"), header.number("bias")
    rho = header.number("rho") if solver.loss == "one_class" else 0.0

    n_functions, n_lines = solver.n_functions(k), n_features + (bias >= 0)
    weights, entries, lines, _ = parse_rows(body, name, n_functions, first_line, _FAULTS)
    if len(entries.data):
        line = lines[entries.entry_rows()[0]]
        raise ValueError(f"{name}, line {line}: a LIBLINEAR model has only weights here, not index:value.")
    if len(weights) != n_lines * n_functions:
        raise ValueError(
            f"{name} is truncated or corrupt: nr_feature and bias call for {n_lines} lines of weights, "
            f"but {len(lines)} follow."
        )
    table = weights.reshape(n_lines, n_functions)
    bias_weights = table[-1] if bias >= 0 else np.zeros(n_functions)
    model = LiblinearModel(solver, table[:n_features].T, bias, bias_weights, labels, rho)
    with np.errstate(over="ignore"):
        if not np.isfinite(model.intercept).all():
            raise header.fault("bias", "times its weight overflows")
    return model
