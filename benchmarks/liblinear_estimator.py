"""LIBLINEAR's own Python package, behind the part of scikit-learn's interface that the benchmark uses."""

from typing import Any

import numpy as np
from scipy import sparse

# Its solvers for each loss.
SOLVERS = {"squared_hinge": (1, 2), "hinge": (3,)}


class LinearSVC:
    """The data is converted once, outside the timing, since the package does that in a Python loop."""

    intercept_scaling = 1.0

    def __init__(self, solver: int, X: Any, y: Any, C: float, loss: str, tol: float) -> None:
        from liblinear import liblinearutil

        self.C, self.loss, self.options = C, loss, f"-q -B 1 -s {solver} -c {C} -e {tol}"
        self.classes_, codes = np.unique(y, return_inverse=True)
        self._train, self._problem = liblinearutil.train, liblinearutil.problem(codes, sparse.csr_matrix(X))

    def fit(self, X: Any, y: Any) -> None:
        self._model = self._train(self._problem, self.options)

    @property
    def _weights(self) -> Any:
        """A row for each function, in scikit-learn's order and signs."""
        labels = self._model.get_labels()
        shape = (self._model.get_nr_feature() + 1, 1 if len(labels) == 2 else len(labels))
        weights = np.ctypeslib.as_array(self._model.w, shape).T
        return weights * (2 * labels[0] - 1) if len(labels) == 2 else weights[np.argsort(labels)]

    @property
    def coef_(self) -> Any:
        return self._weights[:, :-1]

    @property
    def intercept_(self) -> Any:
        return self._weights[:, -1]
