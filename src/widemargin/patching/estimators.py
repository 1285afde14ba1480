"""The classes that the patch puts into `sklearn.svm`.

Each is its namesake in this package, but follows scikit-learn wherever the two would give different results.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Annotated, Any

import numpy as np
from sklearn.utils import check_random_state

from widemargin._arrays import Floats, Indices, Matrix, dense
from widemargin._parameters import one_of
from widemargin.engines.array.values import FunctionValues
from widemargin.estimators.inputs import weigh_classes
from widemargin.estimators.kernel import one_class, svc, svr
from widemargin.estimators.kernel.classifier import KernelClassifier
from widemargin.estimators.kernel.machine import KernelMachine
from widemargin.estimators.kernel_arguments import is_function
from widemargin.estimators.learner import Learner
from widemargin.estimators.linear import svc as linear_svc
from widemargin.estimators.linear import svr as linear_svr
from widemargin.estimators.linear.machine import LinearMachine
from widemargin.estimators.notices import Notice
from widemargin.fitting.calibration import Calibrator
from widemargin.fitting.fitter import Fitter
from widemargin.fitting.kernel import KernelFitter
from widemargin.models.calibration import CERTAIN, Calibration, LibsvmCoupling
from widemargin.models.linear import LinearFunctions
from widemargin.models.model import Model
from widemargin.patching.probabilities import pair_sigmoids
from widemargin.problems.budget import Budget
from widemargin.problems.problem import Problem
from widemargin.problems.solution import Solution

# LIBLINEAR keeps a class of weight zero among the rest in the other classes' problems. So does this weight.
_LEAST_CLASS_WEIGHT = 1e-12


def _drawn_seed(random_state: Any) -> int:
    """Every fit of scikit-learn's draws one number, by default from NumPy's global generator.

    The patched classes draw it too, even if they need none, or a script's later random numbers would differ.
    """
    return int(check_random_state(random_state).randint(np.iinfo(np.int32).max))


def _needs_all_rows(function: Any, X: Any) -> bool:
    """Whether a kernel function goes wrong on blocks of rows. scikit-learn passes it all of them at once."""
    try:
        FunctionValues(X, function).check_function()
    except Exception:  # If it fails on all the rows too, that error is the one to raise.
        return True
    return False


class _Patched(Learner):
    def _draw_as_fits(self, count: int) -> None:
        if getattr(self, "random_state", None) is None:
            check_random_state(None).randint(np.iinfo(np.int32).max, size=count)


class _Kernel(KernelMachine, _Patched):
    """With a function that needs all the training rows, the model keeps them as ``training_rows_``."""

    def _fit(self, X: Any, y: Any, sample_weight: Any, budget: Budget, folds: Any = None) -> Notice | None:
        if not (is_function(function := self.kernel) and _needs_all_rows(function, X)):
            return super()._fit(X, y, sample_weight, budget, folds)
        self.kernel = "precomputed"
        notice = super()._fit(dense(function(X, X)), y, sample_weight, budget, folds)
        self.kernel, self.training_rows_ = function, X
        return notice

    def _answer(self, X: Any, method: Callable[[Model, Matrix], Any]) -> Any:
        if "training_rows_" in vars(self):
            X = dense(self.kernel(X, self.training_rows_))
        return super()._answer(X, method)

    def _weights_in_gamma(self, weights: Floats) -> Floats:
        return np.ones(len(weights))

    def _keep_solution(self, fitter: Fitter, problem: Problem, solution: Solution) -> Notice | None:
        if not isinstance(self, KernelClassifier):
            _drawn_seed(None)
        return super()._keep_solution(fitter, problem, solution)


class _Classifier(KernelClassifier, _Kernel):
    calibration: Annotated[str, one_of({"weighted", "base_rate"})] = "base_rate"

    @property
    def _as_libsvm(self) -> bool:
        """Arguments that scikit-learn lacks bring this package's own calibration with them."""
        usual = self.calibration == "base_rate" and self._scheme == "ovo" and self.max_time is None
        return self._calibrates and usual

    def _fit(self, X: Any, y: Any, sample_weight: Any, budget: Budget, folds: Any = None) -> Notice | None:
        if folds is not None and self._as_libsvm:
            raise ValueError(
                'scikit-learn\'s probabilities draw their own folds. Pass calibration="weighted".'
            )
        return super()._fit(X, y, sample_weight, budget, folds)

    def _budget(self, **method: Any) -> Budget:
        return super()._budget(again=self._as_libsvm, **method)

    def _calibrator(self) -> Calibrator | None:
        return None if self._as_libsvm else super()._calibrator()

    def _keep_solution(self, fitter: Fitter, problem: Problem, solution: Solution) -> Notice | None:
        assert isinstance(fitter, KernelFitter)
        notice, seed = super()._keep_solution(fitter, problem, solution), _drawn_seed(self.random_state)
        if isinstance(self.class_weight, str):
            self.class_weight_ = weigh_classes(
                "balanced", problem.classes, problem.y, np.ones(len(problem.y))
            )
        if self._as_libsvm:
            self.probA_, self.probB_ = pair_sigmoids(problem, solution, fitter.engine, self._budget(), seed)
            self.origin_ = "scikit-learn"
        return notice

    def _calibration(self) -> Calibration | None:
        # LIBSVM's coupling would give some probability to a class without weight.
        if not (self._calibrates and "origin_" in vars(self)) or (self.probA_ == CERTAIN).any():
            return super()._calibration()
        return LibsvmCoupling(self.probA_, self.probB_, len(self.classes_), decides=False, always=True)


class _Linear(LinearMachine, _Patched):
    def _keep_solution(self, fitter: Fitter, problem: Problem, solution: Solution) -> Notice | None:
        if self.random_state is None:  # A generator that is given has been drawn from for the solver's seed.
            _drawn_seed(None)
        return super()._keep_solution(fitter, problem, solution)

    def _keep_model(self, model: Model) -> None:
        """``coef_`` is dense, however wide."""
        assert isinstance(model.functions, LinearFunctions)
        functions = replace(model.functions, weights=dense(model.functions.weights))
        super()._keep_model(replace(model, functions=functions))


class SVC(_Classifier, svc.SVC):
    """`widemargin.SVC`, with scikit-learn's results."""

    __module__ = "widemargin.patching"

    def _class_weights(self, classes: Any, codes: Indices, weights: Floats) -> Floats | None:
        """``"balanced"`` counts the rows, whatever their weights."""
        return super()._class_weights(classes, codes, np.ones(len(codes)))


class NuSVC(_Classifier, svc.NuSVC):
    """`widemargin.NuSVC`, with scikit-learn's results."""

    __module__ = "widemargin.patching"


class SVR(svr.SVR, _Kernel):
    """`widemargin.SVR`, with scikit-learn's results."""

    __module__ = "widemargin.patching"


class NuSVR(svr.NuSVR, _Kernel):
    """`widemargin.NuSVR`, with scikit-learn's results."""

    __module__ = "widemargin.patching"


class OneClassSVM(one_class.OneClassSVM, _Kernel):
    """`widemargin.OneClassSVM`, with scikit-learn's results."""

    __module__ = "widemargin.patching"

    def _keep_solution(self, fitter: Fitter, problem: Problem, solution: Solution) -> Notice | None:
        """The offset is the mean score of the rows on the boundary, so about half of those are outliers."""
        assert isinstance(fitter, KernelFitter)
        points, values = solution.weights.points, solution.weights.values
        if self.contamination is None and len(boundary := points[values < problem.weights[points]]):
            self.offset_ = fitter.engine.product(points, values[None], boundary).mean(axis=1)
            self.intercept_ = -self.offset_
        return super()._keep_solution(fitter, problem, solution)


class LinearSVC(linear_svc.LinearSVC, _Linear):
    """`widemargin.LinearSVC`, with scikit-learn's results."""

    __module__ = "widemargin.patching"

    def _class_weights(self, classes: Any, codes: Indices, weights: Floats) -> Floats | None:
        factors = super()._class_weights(classes, codes, weights)
        return None if factors is None else np.maximum(factors, _LEAST_CLASS_WEIGHT)


class LinearSVR(linear_svr.LinearSVR, _Linear):
    """`widemargin.LinearSVR`, with scikit-learn's results."""

    __module__ = "widemargin.patching"
