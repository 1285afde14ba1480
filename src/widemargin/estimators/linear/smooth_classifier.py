"""The classifiers whose loss is smooth, which Newton's method fits with or without a kernel."""

import time
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np

from widemargin._arrays import Matrix
from widemargin._parameters import check_parameters, interval, one_of
from widemargin.estimators.inputs import keeps_model_on_failure
from widemargin.estimators.kernel_arguments import KERNEL_CONSTRAINTS
from widemargin.estimators.linear.any_kernel import AnyKernelClassifier
from widemargin.estimators.linear.learner import LIMIT_CONSTRAINTS
from widemargin.estimators.linear.report import set_certificate
from widemargin.fitting.linear import LinearSettings, fit_linear
from widemargin.problems.budget import Budget
from widemargin.solvers.primal.kernel_iterate import solve_with_kernel
from widemargin.solvers.primal.linear_problems import LinearProblems


class SmoothClassifier(AnyKernelClassifier):
    """Minimises ``½‖w‖²`` plus the loss that `_loss` names, with a free intercept."""

    _allowed_values: ClassVar[dict[str, Any]] = {
        **KERNEL_CONSTRAINTS,
        **LIMIT_CONSTRAINTS,
        "C": [interval(Real, 0, None, closed="neither")],
        "class_weight": [None, dict, one_of({"balanced"})],
        "fit_intercept": ["boolean"],
        "tol": [interval(Real, 0, None, closed="neither")],
        "max_iter": [interval(Integral, 1, None, closed="left")],
    }
    # What each of two classes gets of their one score, where other classes have no weight.
    _pair_share: ClassVar[float] = 1.0
    # For pickles that lack them. Only `LogisticClassifier` has a choice of penalty.
    class_weight: Any = None
    penalty = "l2"

    def __init__(
        self,
        C: float = 1.0,
        *,
        kernel: Any = "linear",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        fit_intercept: bool = True,
        tol: float = 1e-4,
        max_iter: int = 200,
        cache_size: float | str = "auto",
        class_weight: Any = None,
        n_jobs: int | None = None,
        max_time: float | None = None,
    ) -> None:
        self.C = C
        self.kernel = kernel
        self.degree = degree
        self.gamma = gamma
        self.coef0 = coef0
        self.fit_intercept = fit_intercept
        self.tol = tol
        self.max_iter = max_iter
        self.cache_size = cache_size
        self.class_weight = class_weight
        self.n_jobs = n_jobs
        self.max_time = max_time

    def _loss(self, n_classes: int) -> str:
        raise NotImplementedError

    @keeps_model_on_failure
    def fit(self, X: Matrix, y: Any, sample_weight: Any = None) -> Self:
        """Fits the model. A point's ``sample_weight`` multiplies its ``C``."""
        check_parameters(self)
        budget = Budget(self.tol, self.max_iter, self._deadline() - time.perf_counter())
        X, labels = self._start_fit(X, y, sample_weight, self.class_weight)
        loss = self._loss(len(labels.present))
        if self._is_linear:
            constant = None if self.fit_intercept else 0.0
            settings = LinearSettings(
                loss,
                self.C,
                self.penalty == "l1",
                constant=constant,
                n_jobs=self.n_jobs,
                tol=self.tol,
                max_iter=self.max_iter,
                deadline=budget.deadline,
            )
            fit = fit_linear(X, labels.codes, settings, labels.costs(1.0))
            self.coef_, self.intercept_ = labels.per_class(fit.coef, fit.intercept, self._pair_share)
            set_certificate(self, fit.solutions, fit.design, budget.deadline)
            return self
        if self.penalty == "l1":
            raise ValueError('penalty="l1" acts on the weights of features, so it needs kernel="linear".')
        problems = LinearProblems.of(loss, labels.codes, labels.costs(self.C))
        losses = [problems.loss(problem) for problem in range(problems.count)]
        K = self._kernel_matrix(X, labels.n_problems, copies=40)
        solutions = solve_with_kernel(K, losses, self.fit_intercept, budget)
        weights = np.vstack([solution.weights for solution in solutions])
        kept = np.flatnonzero(weights[:, :-1].any(axis=0))
        self._keep_support(X, kept, labels.rows)
        beta, intercept = weights[:, kept], weights[:, -1]
        self.dual_coef_, self.intercept_ = labels.per_class(beta, intercept, self._pair_share)
        set_certificate(self, solutions, None, budget.deadline)
        return self
