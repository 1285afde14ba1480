"""LIBSVM's own Python package, behind the part of scikit-learn's interface that the benchmark uses."""

from typing import Any

import numpy as np
from libsvm import svmutil
from scipy import sparse

_KERNEL_TYPES = {"poly": 1, "rbf": 2}


class SVC:
    def __init__(
        self, C: float, gamma: Any, tol: float, cache_size: float, kernel: str = "rbf", coef0: float = 0.0
    ) -> None:
        self.gamma = gamma
        self.options = f"-q -c {C} -t {_KERNEL_TYPES[kernel]} -r {coef0} -e {tol} -m {cache_size}"

    def fit(self, X: Any, y: Any) -> "SVC":
        gamma = 1 / (X.shape[1] * X.var()) if self.gamma == "scale" else self.gamma
        # The package converts a CSR matrix faster than an array.
        self.model = svmutil.svm_train(y, sparse.csr_matrix(X), f"{self.options} -g {gamma}")
        return self

    def predict(self, X: Any) -> Any:
        return np.array(svmutil.svm_predict([], sparse.csr_matrix(X), self.model, "-q")[0])

    @property
    def classes_(self) -> Any:
        """In LIBSVM's order, which the rows of ``dual_coef_`` follow."""
        return np.array(self.model.get_labels())

    @property
    def support_(self) -> Any:
        return np.array(self.model.get_sv_indices()) - 1

    @property
    def dual_coef_(self) -> Any:
        return np.array(self.model.get_sv_coef()).T
