"""The features on which the automatic learners learn a kernel."""

from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from widemargin._arrays import Flags, Floats, Indices, Matrix, dense, pieces, sparse
from widemargin.engines.array.values import take
from widemargin.estimators.inputs import checked_weights
from widemargin.estimators.linear.smooth import LeastSquaresRegressor
from widemargin.io.preprocessing import Preprocessor, checked_table, moments_of
from widemargin.io.row_weights import drawn_by_weight, in_typical_rows

# Each kind of feature is scaled so that a typical change of a column moves a point by about 1.
VALUE_SIZE, RAMP_SIZE = 0.7, 0.5
#: A standardised value is softly clipped at this many standard deviations, so that a wild one stays near.
SOFT_LIMIT = 4.0
#: It is first clipped at this many, where the soft limit has long been reached, so that its square is finite.
HARD_LIMIT = 1e6
# More ramps follow a column's effect more closely, but each costs time and has a scale to be learnt.
_MOST_RAMPS, _FEWEST_RAMPS = 8, 4
# Thresholds often lie in a tail, so a number with the most ramps has more knots at these quantiles.
_TAIL_QUANTILES = (0.03, 0.97)
# Numbers are whitened only with this many rows for each, since fewer misjudge their correlations.
_ROWS_PER_WHITENED_NUMBER = 10
# This share of the mean variance is added in every direction, so that whitening does not magnify rounding.
_WHITENING_RIDGE = 1e-3
# A whitened number that is more correlated with its original than this would only repeat it.
_MOST_CORRELATION = 0.97
# A wide table's columns share this many ramps, and this many 0/1 features for their categories.
_MOST_RAMPS_IN_ALL = _MOST_LEVELS_IN_ALL = 640
_MOST_LEVELS, _FEWEST_LEVELS = 64, 4
# Wild values may widen a column's spread to no more than this many times that of its middle 98%.
_MOST_WIDENING = 10
# A number is like a category if it has more values than its ramps can tell apart, each in this many rows.
_ROWS_PER_REPEATED_VALUE = 20
# Its values' mean targets must also predict better than those of this many ranges of values do.
_RIVAL_RANGES = 6
# A value's mean target is pulled towards the overall mean as if by this many more rows.
_PRIOR_ROWS = 10.0
# Scores for the training rows come from this many folds, since a row must not see its own target.
_FOLDS = 5
# Features are made for this many rows at a time, so that their parts stay in the processor's cache.
_ROWS_AT_A_TIME = 4096
#: Each class costs a score for each such column, so with more classes there are none.
MOST_SCORED_CLASSES = 8


class Block(NamedTuple):
    """Describes the features that stand for one number or one column of categories."""

    column: int
    labels: list[str]
    is_ramp: list[bool]


class TableFeatures(Preprocessor):
    """Reads a table as `Preprocessor` does, into features that let a smooth kernel follow thresholds.

    A number gives its standardised and softly clipped value, a ramp from 0 to 1 between each two of its
    quantiles, and a flag if it is missing. A category gives a 0/1 feature for each of its commonest values.
    Some columns also give a *score*, which is then treated as a number: the mean target of the cell's value,
    for a large category or a number whose values repeat, and a ridge regression's prediction for free text.
    A number that is correlated with others also gives its *whitened* value: the part of it that they do not
    share, in which a small difference of two columns stands out.

    As with scikit-learn's ``TargetEncoder``, ``fit_transform`` gives scores from other folds, and so differs
    from ``fit`` and then ``transform``. Train on the former.

    Parameters
    ----------
    layout, schema
        As in `Preprocessor`.
    classify : bool, default=False
        Whether ``y`` holds classes, and not quantities.

    Attributes
    ----------
    columns_ : ndarray of int
        The input column of each feature. A whitened value counts as its own column's.
    """

    __module__ = "widemargin.io"
    scale = None

    def __init__(
        self,
        layout: dict[str, Any] | None = None,
        *,
        schema: Mapping[str | int, Any] | None = None,
        classify: bool = False,
    ) -> None:
        self.layout, self.schema, self.classify = layout, schema, classify

    def fit(self, X: Matrix, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn the schema, the quantiles and the scores.

        Only the proportions of ``sample_weight`` matter, and a row of weight 0 takes no part in anything.
        """
        self._fit_weighted(checked_table(X), y, sample_weight)
        return self

    def fit_transform(self, X: Matrix, y: Any = None, sample_weight: Any = None) -> Floats:
        """`fit`, and the features to train on."""
        X = checked_table(X)
        rows, points = self._fit_weighted(X, y, sample_weight)
        if len(rows) == X.shape[0]:
            return points
        every = self.transform(X)
        every[rows] = points
        return every

    def _fit_weighted(self, X: Matrix, y: Any, sample_weight: Any) -> tuple[Indices, Floats]:
        """The rows that have weight, and their features."""
        y, weights = np.asarray(y), checked_weights(sample_weight, X.shape[0])
        if y.shape != weights.shape:
            raise ValueError(f"y has shape {y.shape}, but X has {len(weights)} rows: give one target a row.")
        if len(rows := np.flatnonzero(weights)) < len(weights):
            X = take(X, rows)
        super().fit(X.toarray() if sparse.issparse(X) else X)
        weights = in_typical_rows(weights[rows])
        return rows, self._fit_features(X, y[rows], weights, drawn_by_weight(weights, 0))

    def _fit_features(self, X: Matrix, y: Any, weights: Floats, drawn: Flags) -> Floats:
        """The rest of `fit_transform`, once the schema is known.

        A typical row has a weight of 1, and the ``drawn`` rows stand for all where weights are of no use.
        """
        cells, targets = self._cells(X), self._targets(y, drawn)
        categories = [j for j, known in enumerate(self.categories_ or ()) if known]
        most = np.clip(_MOST_LEVELS_IN_ALL // max(len(categories), 1), _FEWEST_LEVELS, _MOST_LEVELS)
        self.levels_ = {j: _commonest(cells[j], weights, int(most)) for j in categories}
        self.means_: dict[int, tuple[Floats, Floats]] = {}
        self.word_weights_: dict[int, tuple[Floats, Floats]] = {}
        scores = {j: self._fit_scores(j, column, targets, weights, drawn) for j, column in enumerate(cells)}
        numbers = self._numbers(cells, scores)
        ramps = min(_MOST_RAMPS_IN_ALL // max(len(numbers), 1), _MOST_RAMPS)
        self.shapes_ = [_shape_of(values[drawn], ramps) for values in numbers]
        values = self._values([each[drawn] for each in numbers])
        self.mean_values_: Floats = values.mean(axis=0)
        self.whitened_, self.whitening_ = _whitening(values - self.mean_values_)
        blocks = list(self._blocks(scores))
        sizes = [len(block.labels) for block in blocks]
        self.columns_ = np.repeat([block.column for block in blocks], sizes)
        self.blocks_ = np.repeat(np.arange(len(blocks)), sizes)
        self.is_ramp_ = np.array([flag for block in blocks for flag in block.is_ramp])
        self.labels_ = [label for block in blocks for label in block.labels]
        points = self._features(cells, numbers)
        # Distances are computed from dot products, which keep more digits near the origin.
        self.origin_: Floats = points.mean(axis=0, where=drawn[:, None])
        points -= self.origin_
        return points

    def transform(self, X: Matrix) -> Floats:
        """The features of new rows."""
        check_is_fitted(self)
        cells = self._cells(X)
        scores = {j: _looked_up(*self.means_[j], self._keys(j, cells[j])) for j in self.means_}
        scores |= {j: _word_scores(*self.word_weights_[j], cells[j]) for j in self.word_weights_}
        points = self._features(cells, self._numbers(cells, scores))
        points -= self.origin_
        return points

    def get_feature_names_out(self, input_features: Any = None) -> Any:
        """Such as ``age``, ``age from 30 to 41``, ``age missing``, ``city=Oslo`` or ``city score``."""
        check_is_fitted(self)
        return np.array(self.labels_, dtype=object)

    def _feature_columns(self) -> Indices:
        return self.columns_

    def _typical_numbers(self, normal: Floats) -> Floats:
        """Standard normal rows, moved to where the training rows' numbers lie. Some repeat a known value."""
        for j, shape in zip(self._numeric_columns(), self.shapes_, strict=False):
            normal[:, j] = shape["centre"] + shape["spread"] * normal[:, j]
            if j in self.means_:
                normal[::2, j] = np.resize(self.means_[j][0], len(normal[::2]))
        return normal

    def _numeric_columns(self) -> list[int]:
        return [
            j for j in range(self.n_features_in_) if j not in self.levels_ and j not in self.vocabularies_
        ]

    def _cells(self, X: Matrix) -> list[Any]:
        """Each column: numbers with NaN for gaps, the codes of categories, or the TF-IDF weights of text."""
        numbers, columns = self._columns(X)
        cells = list(columns) or list(np.asarray(dense(numbers), dtype=np.float64).T)
        for j, column in enumerate(cells):
            if j in self.vocabularies_:
                cells[j] = self._word_weights(j, column)
            elif np.isinf(column).any():
                raise ValueError(f"Input X contains infinity, in column {self._name(j)!r}.")
        return cells

    def _name(self, j: int) -> str:
        return names[j] if (names := self._names()) else f"x{j}"

    def _targets(self, y: Any, drawn: Flags) -> Floats:
        """A column for each score. A wild quantity would swamp the means, so quantities are clipped."""
        if not self.classify:
            limits = np.quantile(y[drawn], [0.001, 0.999], method="nearest")
            return np.asarray(y.clip(*limits), np.float64)[:, None]
        classes, codes = np.unique(y, return_inverse=True)
        scored = np.arange(len(classes) == 2, len(classes) * (len(classes) <= MOST_SCORED_CLASSES))
        return np.asarray(codes[:, None] == scored, dtype=np.float64)

    def _keys(self, j: int, column: Any) -> Floats:
        """Rounded, so that a value is still found after a trip through float32."""
        assert self.fill_ is not None
        with np.errstate(over="ignore"):
            return np.asarray(
                np.where(np.isnan(column), self.fill_[j], column).astype(np.float32), np.float64
            )

    def _fit_scores(self, j: int, column: Any, targets: Floats, weights: Floats, drawn: Flags) -> Floats:
        """Keeps what scores new rows, and returns each training row's scores from the other folds."""
        fit: Any
        apply: Any
        if j in self.vocabularies_:
            fit, apply, kept, useful = _ridge, _word_scores, self.word_weights_, bool(column.shape[1])
        else:
            fit, apply, kept, column = _mean_targets, _looked_up, self.means_, self._keys(j, column)
            values = len(np.unique(column[drawn]))
            repeats = 2 * _MOST_RAMPS < values < drawn.sum() / _ROWS_PER_REPEATED_VALUE
            useful = values > len(self.levels_[j]) + _MOST_RAMPS if j in self.levels_ else repeats
        if not useful or not targets.shape[1] or len(targets) < _FOLDS:
            return targets[:, :0]
        scores = _from_other_folds(fit, apply, column, targets, weights)
        if j in self._numeric_columns():
            ranges = np.searchsorted(np.quantile(column[drawn], np.linspace(0, 1, _RIVAL_RANGES + 1)), column)
            rivals = _from_other_folds(fit, apply, ranges, targets, weights)
            if np.linalg.norm((rivals - targets)[drawn]) <= np.linalg.norm((scores - targets)[drawn]):
                return targets[:, :0]
        kept[j] = fit(column, targets, weights)
        return scores

    def _numbers(self, cells: list[Any], scores: Mapping[int, Floats]) -> list[Floats]:
        """The numeric columns, and then the scores."""
        return [cells[j] for j in self._numeric_columns()] + [
            each for j in sorted(scores) for each in scores[j].T
        ]

    def _ramped(self) -> list[int]:
        """The places among `_numbers` of the numeric columns that have ramps, and so over two values."""
        return [k for k in range(len(self._numeric_columns())) if len(self.shapes_[k]["knots"])]

    def _values(self, numbers: list[Floats]) -> Floats:
        """What is whitened."""
        shapes = ((k, self.shapes_[k]) for k in self._ramped())
        values = [_value(numbers[k], shape["centre"], shape["spread"]) for k, shape in shapes]
        return np.column_stack(values) if values else np.empty((1, 0))

    def _features(self, cells: list[Any], numbers: list[Floats]) -> Floats:
        points = np.empty((cells[0].shape[0], len(self.labels_)))
        for rows in pieces(len(points), _ROWS_AT_A_TIME):
            codes = {j: cells[j][rows] for j in self.levels_}
            np.concatenate(self._parts(codes, [each[rows] for each in numbers]), axis=1, out=points[rows])
        return points

    def _parts(self, codes: Mapping[int, Indices], numbers: list[Floats]) -> list[Floats]:
        expanded = [_expanded(values, **shape) for values, shape in zip(numbers, self.shapes_, strict=True)]
        flags = [(codes[j][:, None] == levels) * level_size(levels) for j, levels in self.levels_.items()]
        if len(self.whitened_):
            expanded.append(_softly_clipped((self._values(numbers) - self.mean_values_) @ self.whitening_))
        return expanded + flags

    def _blocks(self, scores: Mapping[int, Floats]) -> Iterator[Block]:
        """In the order of `_features`."""
        sources = [(j, self._name(j)) for j in self._numeric_columns()]
        for j in sorted(scores):
            count = scores[j].shape[1]
            sources += [(j, f"{self._name(j)} score" + f" {k}" * (count > 1)) for k in range(count)]
        for (j, name), shape in zip(sources, self.shapes_, strict=True):
            ramps = [f"{name} from {low:g} to {high:g}" for low, high in pairwise(shape["knots"])]
            gaps = [f"{name} missing"] * shape["gaps"]
            yield Block(j, [name, *ramps, *gaps], [False] + [True] * len(ramps) + [False] * len(gaps))
        for j, name in (sources[k] for k in np.take(self._ramped(), self.whitened_)):
            yield Block(j, [f"{name} whitened"], [False])
        for j, levels in self.levels_.items():
            assert self.categories_
            name, known = self._name(j), self.categories_[j] or []
            yield Block(j, [f"{name}={known[code]}" for code in levels], [False] * len(levels))


def level_size(levels: Indices) -> float:
    """One feature for two values must move a point as far as two features would."""
    return 2**0.5 if len(levels) == 1 else 1.0


def _commonest(codes: Indices, weights: Floats, most: int) -> Indices:
    """Those that weigh more than one typical row, or else the first. Of two values, one says it all."""
    counts = np.bincount(codes[codes >= 0], weights[codes >= 0], minlength=1)
    order = np.argsort(-counts, kind="stable")
    return np.sort(order[: 1 if np.count_nonzero(counts) == 2 else np.clip((counts > 1).sum(), 1, most)])


def _shape_of(values: Floats, ramps: int) -> dict[str, Any]:
    """The arguments of `_expanded` for a number."""
    known = np.sort(values[~np.isnan(values)])
    known = known if len(known) else np.zeros(1)
    middle = known.clip(*np.quantile(known, [0.01, 0.99], method="nearest"))
    whole, inner = moments_of(np.column_stack([known, middle]))[1]
    spread = min(whole, _MOST_WIDENING * inner) if middle[0] < middle[-1] else whole
    knots = np.unique(np.quantile(known, np.linspace(0, 1, ramps + 1), method="nearest"))
    if len(knots) <= min(_FEWEST_RAMPS, ramps):
        # Most rows share one value, so the quantiles of the distinct values place more knots.
        more = np.quantile(np.unique(known), np.linspace(0, 1, _FEWEST_RAMPS + 1), method="nearest")
        knots = np.union1d(knots, more)
    elif ramps == _MOST_RAMPS:
        knots = np.union1d(knots, np.quantile(known, _TAIL_QUANTILES, method="nearest"))
    shape = {"centre": float(known[len(known) // 2]), "spread": float(spread)}
    return shape | {"knots": knots if len(knots) > 2 else knots[:0], "gaps": bool(np.isnan(values).any())}


def _expanded(values: Floats, centre: float, spread: float, knots: Floats, gaps: bool) -> Floats:
    missing = np.isnan(values)[:, None]
    x = np.where(missing, centre, values[:, None])
    with np.errstate(over="ignore"):
        ramps = ((x - knots[:-1]) / np.diff(knots)).clip(0, 1)
    return np.hstack([_value(x, centre, spread), RAMP_SIZE * ramps, *[missing] * gaps])


def _value(values: Floats, centre: float, spread: float) -> Floats:
    with np.errstate(over="ignore"):
        return _softly_clipped(np.where(np.isnan(values), 0, (values - centre) / spread))


def _softly_clipped(z: Floats) -> Floats:
    z = z.clip(-HARD_LIMIT, HARD_LIMIT)
    return np.asarray(VALUE_SIZE * z / np.sqrt(1 + (z / SOFT_LIMIT) ** 2))


def _whitening(centred: Floats) -> tuple[Indices, Floats]:
    """The columns that whitening changes, and the matrix that gives their whitened, standardised values.

    Of all the ways to whiten, the inverse square root of the covariance changes each column least (ZCA).
    """
    rows, width = centred.shape
    if not 2 <= width <= rows / _ROWS_PER_WHITENED_NUMBER:
        return np.empty(0, dtype=np.intp), np.empty((width, 0))
    covariance = centred.T @ centred / rows
    variances, axes = np.linalg.eigh(covariance)
    matrix = axes / np.sqrt(variances + _WHITENING_RIDGE * variances.mean()) @ axes.T
    matrix /= np.sqrt(np.diag(matrix @ covariance @ matrix))
    correlations = np.diag(covariance @ matrix) / np.sqrt(np.diag(covariance))
    changed = np.flatnonzero(correlations <= _MOST_CORRELATION)
    return changed, matrix[:, changed]


def _from_other_folds(fit: Any, apply: Any, column: Any, targets: Floats, weights: Floats) -> Floats:
    scores, folds = np.empty(targets.shape), np.random.default_rng(0).permutation(len(targets)) % _FOLDS
    for held in (folds == fold for fold in range(_FOLDS)):
        scores[held] = apply(*fit(column[~held], targets[~held], weights[~held]), column[held])
    return scores


def _mean_targets(keys: Floats, targets: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """The distinct keys, and a row of smoothed means for each. A last row serves any other key."""
    values, places = np.unique(keys, return_inverse=True)
    counts, *sums = (np.bincount(places, weights * each, len(values) + 1) for each in (1, *targets.T))
    # A heavy row would shift every score in the folds that see it, so here it counts as a typical one.
    prior = _PRIOR_ROWS * np.average(targets, axis=0, weights=np.minimum(weights, 1))
    return values, (np.column_stack(sums) + prior) / (counts[:, None] + _PRIOR_ROWS)


def _looked_up(values: Floats, means: Floats, keys: Floats) -> Floats:
    places = np.searchsorted(values, keys).clip(max=len(values) - 1)
    return means[np.where(values[places] == keys, places, -1)]


def _ridge(words: Matrix, targets: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """A column of weights and an offset for each target."""
    models = [LeastSquaresRegressor(tol=1e-2).fit(words, target, weights) for target in targets.T]
    return np.column_stack([dense(m.coef_).ravel() for m in models]), np.hstack(
        [m.intercept_ for m in models]
    )


def _word_scores(weights: Floats, offsets: Floats, words: Matrix) -> Floats:
    return np.asarray(words @ weights + offsets)
