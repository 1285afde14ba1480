"""Virtual support vectors (Schölkopf, Burges and Vapnik).

A small shift or turn does not change what an image shows. Only the support vectors shape the boundary, so
copies of them alone teach the machine most of what copies of every image would.
"""

import math
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import field
from itertools import takewhile
from numbers import Real
from typing import Annotated, Any, Literal, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin, MetaEstimatorMixin, clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import get_tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted, has_fit_parameter, validate_data

import widemargin
from widemargin._arrays import Floats, Indices, Matrix
from widemargin._parameters import (
    NOT_NEGATIVE,
    NotNegative,
    Parameters,
    check_parameters,
    has_methods,
    interval,
    one_of,
)
from widemargin.engines.array.values import joined
from widemargin.estimators.inputs import checked_targets, checked_weights, keeps_model_on_failure
from widemargin.estimators.learner import take_fit
from widemargin.estimators.pipelines import fitted_by, steps_of
from widemargin.images.rows import Shape, has_light_paper, image_blocks, image_shape, warp
from widemargin.native.resources import require_memory

_PIXEL_TYPES = [np.float32, np.float64]


def _estimator_has(method: str) -> Callable[[Any], bool]:
    """For `available_if`, which takes an `AttributeError` to mean that the method is missing."""
    return lambda self: bool(
        getattr(self._template() if fitted_by(self) is None else self.estimator_, method)
    )


class VirtualSupportVectors(MetaEstimatorMixin, ClassifierMixin, Parameters, BaseEstimator):
    """Fit an SVM, add shifted and turned copies of its support vectors, and fit again.

    Parameters
    ----------
    estimator : classifier or Pipeline, default=SVC()
        It must have ``support_`` once fitted, or be a pipeline whose last step has. The earlier steps are
        fitted once, on the real images, and the copies pass through them. Its ``max_time`` is for both fits.
    shape : (height, width), optional
        By default the images are square. One of the two may be -1.
    shift : float or "auto", default="auto"
        Four copies are moved this many pixels: up, down, left and right. 0 makes none. "auto" is one pixel,
        or a sixteenth of the longer side if that is less.
    angle : float, default=10.0
        Two copies are turned by this many degrees, one each way. 0 makes none.
    stretch : float, default=0.0
        Four copies are wider, narrower, taller and shorter, by the factor ``1 + stretch``. 0 makes none.

    Attributes
    ----------
    estimator_ : classifier or Pipeline
        The second fit. Its training rows were the real images, followed by the copies.
    n_virtual_ : int
        The number of copies.
    classes_ : ndarray
        The labels.

    Notes
    -----
    Copies are made from pixels, so steps that compute features belong inside ``estimator``. `Deskew` belongs
    before this class, since it would undo a shift.

    No copy is held out from its original. A search such as `SVCCV` chooses its settings on the real images,
    and the folds of ``probability=True`` keep each image with its copies.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> X, y = load_digits(return_X_y=True)
    >>> model = VirtualSupportVectors().fit(X[:500], y[:500])
    >>> model.score(X[500:], y[500:]) > 0.9
    True

    >>> from sklearn.pipeline import make_pipeline
    >>> from widemargin import SVC
    >>> from widemargin.images import Deskew, GradientHistograms
    >>> learner = make_pipeline(GradientHistograms(), SVC(C=3, gamma=4))
    >>> model = make_pipeline(Deskew(), VirtualSupportVectors(learner, shift=0, angle=0, stretch=0.15))
    >>> model.fit(X[:100], y[:100]).predict(X[:3]).tolist()
    [0, 1, 2]
    """

    __module__ = "widemargin.images"
    estimator: Annotated[Any, has_methods("fit", "predict"), None] = field(default=None, kw_only=False)
    shape: Annotated[Shape | None, object] = None
    shift: Annotated[float | Literal["auto"], NOT_NEGATIVE, one_of({"auto"})] = "auto"
    angle: Annotated[float, interval(Real, 0, 180, closed="both")] = 10.0
    stretch: NotNegative = 0.0

    @keeps_model_on_failure
    def fit(self, X: Matrix, y: Any, sample_weight: Any = None) -> Self:
        """Fit twice. A copy has its original's label and weight."""
        check_parameters(self)
        X = validate_data(self, X, accept_sparse="csr", dtype=_PIXEL_TYPES)
        y, shape = checked_targets(self, y, X.shape[0]), image_shape(self.shape, X.shape[1])
        weights = {} if sample_weight is None else {"sample_weight": checked_weights(sample_weight, len(y))}
        model = clone(self._template())
        *steps, svm = steps_of(model)
        if get_tags(svm).input_tags.pairwise:
            raise ValueError("Virtual copies are made from images, so the kernel cannot be precomputed.")

        features = X
        for step in steps:
            features = step.fit_transform(features, y)
        seconds = getattr(svm, "max_time", None)
        started = time.perf_counter()
        svm.fit(features, y, **weights)
        deadline = started + (math.inf if seconds is None else seconds)
        try:
            support = np.sort(svm.support_)
        except AttributeError:
            name = type(svm).__name__
            raise ValueError(f"{name} has no support vectors to copy. Use SVC or NuSVC.") from None
        maps = self._affine_maps(shape)
        self.n_virtual_ = len(support) * len(maps)
        _require_room(features, self.n_virtual_)
        in_time = takewhile(lambda _: time.perf_counter() < deadline, maps)
        blocks = [features, *(_copies(X[support], shape, in_time, steps) if len(support) else ())]
        if self.n_virtual_ and time.perf_counter() >= deadline:
            message = f"max_time={seconds} ran out before the virtual copies were fitted. Allow more time."
            warnings.warn(message, ConvergenceWarning, stacklevel=3)
            self.n_virtual_ = 0
        if self.n_virtual_:
            features = joined(*blocks)
            del blocks
            sources = np.concatenate([np.arange(len(y)), np.tile(support, len(maps))])
            _refit(svm, features, y, sources, weights, deadline - time.perf_counter())
        self.estimator_, self.classes_ = model, svm.classes_
        return self

    def _template(self) -> Any:
        return widemargin.SVC() if self.estimator is None else self.estimator

    def _affine_maps(self, shape: Shape) -> list[tuple[Floats, Floats]]:
        """The linear part and the offset of each copy's map."""
        shift = min(1.0, max(shape) / 16) if self.shift == "auto" else self.shift
        maps = []
        for sign in (1, -1):
            if shift:
                maps += [(np.eye(2), sign * shift * axis) for axis in np.eye(2)]
            if self.angle:
                cos, sin = math.cos(math.radians(self.angle)), sign * math.sin(math.radians(self.angle))
                maps.append((np.array([[cos, -sin], [sin, cos]]), np.zeros(2)))
            if self.stretch:
                maps += [(np.diag((1 + self.stretch) ** (sign * axis)), np.zeros(2)) for axis in np.eye(2)]
        return maps

    def _delegate(self, method: str, X: Matrix) -> Any:
        check_is_fitted(self)
        X = validate_data(self, X, accept_sparse="csr", dtype=_PIXEL_TYPES, reset=False)
        return getattr(self.estimator_, method)(X)

    def predict(self, X: Matrix) -> Any:
        """The label of each image."""
        return self._delegate("predict", X)

    @available_if(_estimator_has("decision_function"))  # type: ignore[untyped-decorator]
    def decision_function(self, X: Matrix) -> Any:
        """The second fit's scores."""
        return self._delegate("decision_function", X)

    @available_if(_estimator_has("predict_proba"))  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Matrix) -> Any:
        """The second fit's probabilities."""
        return self._delegate("predict_proba", X)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = get_tags(self._template()).input_tags.sparse
        return tags


def _copies(
    X: Matrix, shape: Shape, maps: Iterable[tuple[Floats, Floats]], steps: list[Any]
) -> Iterator[Matrix]:
    """The features of the images under each map, in blocks. Sparse ones are dense only a block at a time."""
    negated = has_light_paper(X, shape)
    for affine in maps:
        for _, images in image_blocks(X, shape, negated):
            moved: Matrix = np.empty((len(images), X.shape[1]), images.dtype)
            warp(images, *affine, moved)
            moved = -moved if negated else moved
            moved = moved if isinstance(X, np.ndarray) else type(X)(moved)
            for step in steps:
                moved = step.transform(moved)
            yield moved


def _require_room(features: Matrix, n_copies: int) -> None:
    """The copies are held twice for a moment: in blocks, and stacked under the real rows."""
    n_rows = features.shape[0]
    size = np.asarray(features.data if sparse.issparse(features) else features).nbytes
    cure = "Use fewer images, or fewer copies with shift=0 or angle=0."
    require_memory(size / n_rows * (n_rows + 2 * n_copies), f"Making {n_copies:,} virtual copies", cure)


def _refit(svm: Any, X: Matrix, y: Any, sources: Indices, weights: dict[str, Floats], seconds: float) -> None:
    """In the time that is left. A warm start would not help, since most of the rows are new.

    A copy that is held out from its original is no test. So a search keeps what it chose on the real images,
    and the folds for probabilities keep each image with its copies.
    """
    learner = getattr(svm, "best_estimator_", svm)
    arguments: dict[str, Any] = {name: value[sources] for name, value in weights.items()}
    if has_fit_parameter(learner, "folds"):
        arguments["folds"] = sources
    changes = {"max_time": max(seconds, 0.0)} if seconds < math.inf else {}
    asked = {name: getattr(learner, name) for name in changes}
    results = vars(svm).keys() - vars(learner).keys()
    learner.set_params(**changes).fit(X, y[sources], **arguments)
    take_fit(svm, learner.set_params(**asked), results)
