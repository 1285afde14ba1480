"""What the kernel classifiers share: pairs of classes, their votes, and scikit-learn's arguments."""

from typing import Annotated, Any, cast

import numpy as np
from sklearn.utils import check_random_state

from widemargin._arrays import Indices
from widemargin._parameters import BOOLEAN, Flag, Rule, Seed, one_of
from widemargin.estimators.classifier import MarginClassifier
from widemargin.estimators.inputs import weigh_classes
from widemargin.estimators.kernel.machine import KernelMachine
from widemargin.estimators.notices import Notice
from widemargin.fitting.fitter import Fitter
from widemargin.models import rules
from widemargin.native.resources import require_memory
from widemargin.problems.problem import Problem, Scheme
from widemargin.problems.solution import Solution

# The least that a fit holds at once: for each pair of classes, and for each class and row.
_BYTES_PER_PAIR = 200
_BYTES_PER_COEFFICIENT = {"ovo": 8, "ovr": 8, "joint": 48}


class KernelClassifier(MarginClassifier, KernelMachine):
    # "deprecated" is scikit-learn's default, and means False.
    probability: Annotated[bool, BOOLEAN, Rule("", one_of({"deprecated"}).holds)] = False
    calibration: Annotated[str, one_of({"weighted", "base_rate"})] = "weighted"
    decision_function_shape: Annotated[str, one_of({"ovr", "ovo"})] = "ovr"
    break_ties: Flag = False
    random_state: Seed = None

    @property
    def _scheme(self) -> Scheme:
        return "ovo"

    def _check_classes(self, problem: Problem) -> None:
        if len(problem.classes) < 2:
            raise ValueError("The number of classes has to be greater than one; got 1 class.")
        self._require_room(len(problem.classes), len(problem.y))
        if len(problem.present) < 2:
            fault = "specified nu is infeasible:" if problem.loss == "nu_hinge" else "Invalid input -"
            raise ValueError(f"{fault} all samples with positive weights belong to the same class.")

    def _require_room(self, k: int, n_points: int) -> None:
        n_pairs = k * (k - 1) // 2 * (self._scheme == "ovo" or self._calibrates)
        size = _BYTES_PER_PAIR * n_pairs + _BYTES_PER_COEFFICIENT[self._scheme] * k * n_points
        cure = "Use fewer classes or rows. If y is a quantity, use SVR."
        require_memory(size, f"Fitting {k:,} classes on {n_points:,} rows", cure)

    def _fold_random(self) -> np.random.RandomState:
        """As in scikit-learn, None is NumPy's global generator."""
        return cast(np.random.RandomState, check_random_state(self.random_state))

    def _keep_solution(self, fitter: Fitter, problem: Problem, solution: Solution) -> Notice | None:
        self.class_weight_ = problem.class_weights
        if self.class_weight_ is None:
            self.class_weight_ = weigh_classes(self.class_weight, problem.classes, problem.y, problem.weights)
        if not self._calibrates:
            self.probA_, self.probB_ = np.empty(0), np.empty(0)
        return super()._keep_solution(fitter, problem, solution)

    def _rule(self, n_classes: int, scheme: Scheme, order: Indices | None = None) -> rules.Rule:
        by_class = self.decision_function_shape == "ovr"
        return rules.class_rule(n_classes, scheme, True, order, by_class=by_class, break_ties=self.break_ties)

    def predict(self, X: Any) -> Any:
        """The class of each row: the best scored, or the most probable under weighted calibration."""
        if self.break_ties and self.decision_function_shape == "ovo":
            raise ValueError("break_ties must be False when decision_function_shape is 'ovo'")
        return super().predict(X)
