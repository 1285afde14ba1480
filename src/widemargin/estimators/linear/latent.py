"""The latent SVM, for examples that are sets of candidates."""

from dataclasses import field
from typing import Any, Self

import numpy as np
from scipy import sparse

from widemargin._arrays import Floats, Indices, Matrix
from widemargin._parameters import Count, Positive
from widemargin.engines.qps import offsets_of, runs
from widemargin.estimators.classifier import Classifier
from widemargin.estimators.inputs import checked_points, checked_weights
from widemargin.estimators.notices import Notice
from widemargin.estimators.reports import linear_notice
from widemargin.fitting.fitter import for_every_class, model_for
from widemargin.fitting.linear_data import LinearData
from widemargin.models.linear import LinearFunctions
from widemargin.problems.budget import Budget
from widemargin.problems.labelled_losses import own_classes
from widemargin.solvers.primal.latent import best_rows, solve_latent


class LatentSVC(Classifier):
    """A linear SVM for examples that are bags of candidates, such as the places where an object may be.

    A bag's score is that of its best candidate. ``fit`` alternates between fixing each positive bag's best
    candidate and solving the convex problem that remains, and so reaches a local optimum of
    ``½‖w‖² + C Σ (1 − y max (w·x + b))₊``. Many classes go one against all.

    Parameters
    ----------
    C : float, default=1.0
        The cost of a violation.
    tol : float, default=1e-3
        The fit stops when an alternation's gain, and the gap of its convex problem, are both at most ``tol``
        times the objective.
    max_iter : int, default=100
        The most alternations for each problem.
    n_jobs, max_time
        As in `LinearSVC`.

    Attributes
    ----------
    coef_ : ndarray of shape (1, n_features) for two classes, else (n_classes, n_features)
        With two classes, the second is the one whose bags hold the object.
    intercept_ : ndarray of shape (1,) or (n_classes,)
    classes_ : ndarray of shape (n_classes,)
    objective_history_ : ndarray of shape (n_iter_,)
        The objective after each alternation, summed over the problems. It never rises.
    certificate_ : Certificate
        Its ``dual`` bounds the last convex problem: the best model for the candidates last chosen.
    n_iter_ : int

    Notes
    -----
    A bag is an array with one row for each candidate, and training needs only the label of the whole bag.
    Pass the bags as one array of three dimensions, or as a list if they differ in size. ``locate`` gives the
    position of each bag's best candidate. The problem is not convex, and the fit starts from a model of the
    bags' means.

    Examples
    --------
    >>> bags = [[[0.0], [1.0]], [[1.0]], [[0.0], [5.0]], [[6.0], [1.0], [0.0]]]
    >>> model = LatentSVC().fit(bags, [0, 0, 1, 1])
    >>> model.predict(bags), model.locate(bags[2:])
    (array([0, 0, 1, 1]), array([1, 0]))

    To find an 8 × 8 object at an unknown place in a 14 × 14 image, make a bag of the image's 49 windows.
    ``divmod(model.locate(bags), 7)`` is then the top and the left edge of each object.

    >>> from numpy.lib.stride_tricks import sliding_window_view
    >>> images = np.zeros((100, 14, 14))
    >>> sliding_window_view(images, (8, 8), axis=(1, 2)).reshape(len(images), 49, 64).shape
    (100, 49, 64)
    """

    __module__ = "widemargin"
    C: Positive = field(default=1.0, kw_only=False)
    tol: Positive = 1e-3
    max_iter: Count = 100
    _loss = "hinge"

    def fit(self, bags: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fits the model. ``bags`` has an array of shape (n_candidates, n_features) for each example."""
        super().fit(bags, y, sample_weight)
        return self

    def _fit(self, bags: Any, y: Any, sample_weight: Any, budget: Budget, folds: Any = None) -> Notice | None:
        X, offsets = self._stacked(bags, reset=True)
        problem = self._problem(y, checked_weights(sample_weight, len(offsets) - 1))
        if len(rows := problem.rows) < len(problem.y):
            sizes = np.diff(offsets)[rows]
            X, offsets = X[runs(offsets[rows], sizes)], offsets_of(sizes)
        data, reduced = LinearData(X, None, n_jobs=self.n_jobs), problem.reduced()
        data.require_room(len(own_classes(reduced)), copies=2)
        solution = for_every_class(
            problem, data.restored(solve_latent(data.design, offsets, reduced, budget))
        )
        self._keep(model_for(problem, LinearFunctions(solution.weights), solution.intercepts), X)
        self.objective_history_, self.n_iter_ = solution.objectives, len(solution.objectives)
        self.certificate_ = solution.certificate()
        return linear_notice(self, solution, data.design)

    def decision_function(self, bags: Any) -> Floats:
        """The score of each bag's best candidate: a vector for two classes, else one column a class."""
        return self._model().rule.decisions(self._bag_scores(bags))

    def predict(self, bags: Any) -> Any:
        """The class of each bag."""
        return self._model().decide(self._bag_scores(bags))

    def locate(self, bags: Any) -> Indices:
        """The position in each bag of its best candidate. With many classes, that for the predicted class."""
        model, (X, offsets) = self._model(), self._stacked(bags, reset=False)
        return best_rows(model.scores(X).max(axis=1), offsets) - offsets[:-1]

    def _bag_scores(self, bags: Any) -> Floats:
        X, offsets = self._stacked(bags, reset=False)
        return np.maximum.reduceat(self._model().scores(X), offsets[:-1]).T

    def _stacked(self, bags: Any, *, reset: bool) -> tuple[Matrix, Indices]:
        """All the candidates, and where each bag begins among them."""
        if isinstance(bags, np.ndarray) and bags.ndim == 3 and bags.size:
            X = checked_points(self, bags.reshape(-1, bags.shape[2]), reset=reset)
            return X, np.arange(len(bags) + 1) * bags.shape[1]
        expected = "Give one array of shape (n_candidates, n_features) for each example."
        if sparse.issparse(bags) or not np.iterable(bags):
            raise ValueError(f"bags is not a sequence of arrays. {expected}")
        parts: list[Matrix] = [bag if sparse.issparse(bag) else np.asarray(bag) for bag in bags]
        if not parts:
            raise ValueError(f"bags is empty. {expected}")
        for index, part in enumerate(parts):
            if part.ndim != 2 or not part.shape[0]:
                raise ValueError(f"Bag {index} has shape {part.shape}. {expected} It needs a candidate.")
            if part.shape[1] != parts[0].shape[1]:
                raise ValueError(
                    f"Bag {index} has {part.shape[1]} features, but bag 0 has {parts[0].shape[1]}."
                )
        if any(map(sparse.issparse, parts)):
            X = sparse.vstack([sparse.csr_array(part) for part in parts], format="csr")
        else:
            X = np.concatenate(parts)
        return checked_points(self, X, reset=reset), offsets_of([part.shape[0] for part in parts])

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array, tags.input_tags.three_d_array = False, True
        return tags
