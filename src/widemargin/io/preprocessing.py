"""What turns the columns of a data file into points. It is the first step of a trained pipeline."""

from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import date
from types import MappingProxyType
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.utils.validation import check_array, check_is_fitted

from widemargin._arrays import Floats, Matrix
from widemargin.io.phrases import counted, listing, quote
from widemargin.io.tables import cells, dates
from widemargin.native.resources import require_memory

_SCALES = ("standard", "max", "common", None)
# Each category costs a dense feature, so a column keeps only its most common ones.
_MOST_CATEGORIES = 256
# A scale is kept for every feature up to the largest index, used or not.
_MOST_SCALED_FEATURES = 100_000_000
_SORTED_AT_ONCE = 1 << 20


class Preprocessor(TransformerMixin, BaseEstimator):
    """Fills empty cells, encodes categories and scales numbers, as learnt from the training data.

    ``widemargin train`` saves ``Pipeline([("prepare", Preprocessor()), ("learn", estimator)])``.

    An empty number becomes its column's median. A column that holds strings becomes one 0/1 feature for
    each of its categories, in its place; an empty cell is a category too, and an unknown one is all zeros.
    A date is a number: its days since the start of 1970. A column that ``layout`` calls free text becomes the
    TF-IDF weights of its words and word pairs, and the points are then sparse.

    Parameters
    ----------
    scale : {"standard", "max", "common"} or None, default="standard"
        ``"standard"`` gives each column mean 0 and variance 1. ``"max"`` divides each by its largest
        magnitude, and ``"common"`` all by the largest of any; those two keep a sparse matrix sparse.
    layout : dict, optional
        The training `Dataset`'s ``layout``, by which the columns of later files and data frames are found.

    Attributes
    ----------
    categories_ : list or None
        For each input column, ``None`` or the list of its categories. ``None`` if no column has any.
    dates_ : list of int
        The input columns of dates. Their cells may be dates, text such as ``2024-02-01``, or days.
    vocabularies_, idf_ : dict
        For each input column of free text, its terms and their inverse document frequencies.
    fill_, center_, scale_ : ndarray of shape (n_features_in_,), or None
        A number ``x`` becomes ``(x - center_) / scale_``, after ``fill_`` has replaced NaN. ``None`` stands
        for a step that is not taken.
    n_features_in_ : int

    Examples
    --------
    >>> X = np.array([[1.0, "red"], [3.0, "blue"], [np.nan, "red"]], dtype=object)
    >>> Preprocessor(scale=None).fit_transform(X).tolist()
    [[1.0, 0.0, 1.0], [3.0, 1.0, 0.0], [2.0, 0.0, 1.0]]
    """

    __module__ = "widemargin.io"
    # Models of release 0.1.0 lack these attributes.
    dates_: Sequence[int] = ()
    vocabularies_: Mapping[int, list[str]] = MappingProxyType({})

    def __init__(self, scale: str | None = "standard", layout: dict[str, Any] | None = None) -> None:
        self.scale = scale
        self.layout = layout

    def fit(self, X: Matrix, y: Any = None) -> Self:
        """Learn the categories, the vocabularies, the medians and the scales."""
        if self.scale not in _SCALES:
            raise ValueError(f"scale must be one of {_SCALES}, not {self.scale!r}.")
        self.__dict__.pop("feature_names_in_", None)
        if hasattr(X, "columns") and not self.layout and all(isinstance(name, str) for name in X.columns):
            self.feature_names_in_ = np.array(X.columns, dtype=object)
        X = self._as_matrix(X)
        if self.scale:
            _require_room_to_scale(X.shape[1])
        self.n_features_in_ = X.shape[1]
        text, self.dates_ = self._declared("text"), self._declared("dates")
        self.categories_ = None
        if X.dtype == object:
            self.dates_ = [j for j, column in enumerate(X.T) if j in self.dates_ or _holds_dates(column)]
            self.categories_ = _categories(X, {*text, *self.dates_})
        fitted = {j: self._fit_text(X, j) for j in text}
        self.vocabularies_ = {j: each.get_feature_names_out().tolist() for j, each in fitted.items()}
        self.idf_ = {j: each.idf_ for j, each in fitted.items()}
        numbers = self._numbers(X)
        self.fill_ = None if sparse.issparse(X) else _medians(numbers)
        self.center_: Floats | None = None
        self.scale_: Floats | None = None
        if self.scale == "standard":
            self.center_, self.scale_ = _moments(self._filled(numbers))
        elif self.scale:
            largest = abs(self._filled(numbers)).max(axis=0)
            largest = (largest.toarray() if sparse.issparse(largest) else largest).ravel().astype(np.float64)
            largest = np.full_like(largest, largest.max()) if self.scale == "common" else largest
            self.scale_ = np.where(largest > 0, largest, 1.0)
        return self

    def transform(self, X: Matrix) -> Matrix:
        """The points that stand for the rows of ``X``. The columns of a data frame are matched by name."""
        check_is_fitted(self)
        X = self._as_matrix(X)
        if sparse.issparse(X) and (self.layout or {}).get("format") == "libsvm":
            # LIBSVM text does not state its width.
            X = X[:, : self.n_features_in_]
            X.resize((X.shape[0], self.n_features_in_))
        if X.shape[1] != self.n_features_in_:
            raise ValueError(
                f"X has {X.shape[1]} features, but Preprocessor is expecting {self.n_features_in_} "
                "features as input."
            )
        points = self._filled(self._numbers(X))
        if self.center_ is not None:
            points = (points.toarray() if sparse.issparse(points) else points) - self.center_
        if self.scale_ is not None and sparse.issparse(points):
            scaled = points.data / self.scale_[points.indices]
            points = sparse.csr_array((scaled, points.indices, points.indptr), shape=points.shape)
        elif self.scale_ is not None:
            points = points / self.scale_.astype(points.dtype)
        if self.categories_ is None and not self.vocabularies_:
            return points
        parts = [self._encoded(X, j, points) for j in range(X.shape[1])]
        if self.vocabularies_:
            return sparse.hstack([sparse.csr_array(part) for part in parts], format="csr")
        return np.hstack(parts)

    def get_feature_names_out(self, input_features: Any = None) -> Any:
        """The name of each feature of the points: a column's name, ``name=category`` or ``name:term``."""
        check_is_fitted(self)
        names = self._names() if input_features is None else list(input_features)
        names = names or [f"x{j}" for j in range(self.n_features_in_)]
        found: list[str] = []
        for j, (name, known) in enumerate(zip(names, self.categories_ or [None] * len(names), strict=True)):
            if j in self.vocabularies_:
                found += [f"{name}:{term}" for term in self.vocabularies_[j]]
            else:
                found += [name] if known is None else [f"{name}={category}" for category in known]
        return np.array(found, dtype=object)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.input_tags.string = True
        return tags

    def _names(self) -> list[str] | None:
        if self.layout and self.layout.get("names"):
            return [self.layout["names"][j] for j in self.layout["features"]]
        return list(getattr(self, "feature_names_in_", [])) or None

    def _title(self, j: int) -> str:
        return quote(names[j]) if (names := self._names()) else str(j)

    def _declared(self, kind: str) -> list[int]:
        """The input columns that the layout lists under ``kind``."""
        layout = self.layout or {}
        return [layout["features"].index(position) for position in layout.get(kind, ())]

    def _fit_text(self, X: Any, j: int) -> TfidfVectorizer:
        try:
            return _vectorizer().fit(_words(X[:, j]))
        except ValueError:
            raise ValueError(f"Column {self._title(j)} should hold text, and has no words.") from None

    def _encoded(self, X: Any, j: int, points: Any) -> Any:
        """The features that stand for column ``j``."""
        if j in self.vocabularies_:
            vectorizer = _vectorizer(self.vocabularies_[j])
            vectorizer.idf_ = self.idf_[j]
            return vectorizer.transform(_words(X[:, j]))
        known = self.categories_ and self.categories_[j]
        return _one_hot(X[:, j], known) if known else points[:, j : j + 1]

    def _as_matrix(self, X: Matrix) -> Matrix:
        if sparse.issparse(X):
            return sparse.csr_array(X, dtype=np.result_type(X.dtype, np.float32))
        if hasattr(X, "columns") and (names := self._names()):
            X = _with_components(X, names)
            found = cells.find_names(names, [str(name) for name in X.columns])
            if missing := [name for name, columns in zip(names, found, strict=True) if not columns]:
                raise ValueError(f"X lacks {counted(len(missing), 'column')}: {listing(missing)}.")
            X = X[[X.columns[columns[0]] for columns in found]]
        if hasattr(X, "isna"):
            X = X.astype(object).mask(X.isna(), np.nan)
        X = np.asarray(X, dtype=None if hasattr(X, "dtype") else object)
        if X.dtype.kind == "M":
            X = X.astype("datetime64[us]").astype(object)
        X = check_array(X, dtype=None, ensure_all_finite=False)
        return X.astype(np.result_type(X.dtype, np.float32) if X.dtype.kind in "biuf" else object, copy=False)

    def _numbers(self, X: Matrix) -> Matrix:
        """``X`` as floats, with zeros in the columns of categories and of text."""
        if X.dtype != object:
            return X
        numbers = np.zeros(X.shape)
        for j, known in enumerate(self.categories_ or [None] * X.shape[1]):
            try:
                if j in self.dates_:
                    day_first = (self.layout or {}).get("day_first")
                    numbers[:, j] = [_as_days(value, day_first) for value in X[:, j]]
                elif known is None and j not in self.vocabularies_:
                    numbers[:, j] = X[:, j]
            except (TypeError, ValueError) as error:
                kind = "dates" if j in self.dates_ else "numbers"
                raise ValueError(f"Column {self._title(j)} of X should hold {kind}: {error}") from None
        return numbers

    def _filled(self, numbers: Matrix) -> Matrix:
        if sparse.issparse(numbers) or not np.isnan(numbers).any():
            return numbers
        return np.where(np.isnan(numbers), 0 if self.fill_ is None else self.fill_, numbers)


def _require_room_to_scale(n_features: int) -> None:
    cure = "Leave them unscaled (--no-scale), or use svm-scale -l 0."
    if n_features > _MOST_SCALED_FEATURES:
        raise ValueError(
            f"At most {_MOST_SCALED_FEATURES:,} features can be scaled, not {n_features:,}. {cure}"
        )
    require_memory(40.0 * n_features, f"Scaling {n_features:,} features", cure)


def _with_components(frame: Any, names: list[str]) -> Any:
    """A pandas frame with the components of its vectors as columns, if ``names`` has them: ``name[0]``."""
    for vector, size in cells.vector_sizes(names).items():
        if vector in frame.columns and hasattr(frame, "reset_index"):
            rows = [row if np.ndim(row) else [np.nan] * size for row in frame[vector]]
            if any(len(row) != size for row in rows):
                raise ValueError(f"Column {quote(vector)} of X should hold vectors of {size:,} numbers.")
            components = type(frame)(np.array(rows), columns=[f"{vector}[{i}]" for i in range(size)])
            frame = frame.reset_index(drop=True).join(components)
    return frame


def _words(column: Any) -> list[str]:
    return ["" if value is None or value != value else str(value) for value in column]


def _vectorizer(vocabulary: list[str] | None = None) -> TfidfVectorizer:
    """Saved models rely on these settings. A word of one character counts too."""
    return TfidfVectorizer(token_pattern=r"\w+", ngram_range=(1, 2), sublinear_tf=True, vocabulary=vocabulary)


def _holds_dates(column: Any) -> bool:
    kinds = set(map(type, column))
    return any(issubclass(kind, date) for kind in kinds) and not any(issubclass(kind, str) for kind in kinds)


def _as_days(value: Any, day_first: bool | None) -> Any:
    if not isinstance(value, str):
        return dates.days(value) if isinstance(value, date) and value == value else value
    found = dates.parse_date(cell := cells.clean(value), day_first)
    if found is None and not cells.is_gap(cell):
        raise ValueError(f"{quote(cell)} is not a date such as 2024-02-01.")
    return found


def _categories(X: Any, others: set[int]) -> list[list[str] | None] | None:
    """``others`` are the columns whose strings are not categories."""
    found: list[list[str] | None] = []
    for j, column in enumerate(X.T):
        # An empty number is NaN, so a fold in which a column has only None is still one of categories.
        if j not in others and (
            any(isinstance(value, str | bool) for value in column) or all(value is None for value in column)
        ):
            found.append(sorted(word for word, _ in Counter(_words(column)).most_common(_MOST_CATEGORIES)))
        else:
            found.append(None)
    return found if any(found) else None


def _one_hot(column: Any, known: list[str]) -> Floats:
    words = _words(column)
    position = cells.positions(set(words), known)
    return np.equal.outer([position[word] for word in words], np.arange(len(known))).astype(np.float64)


def _medians(numbers: Any) -> Floats:
    """Of each column's numbers, or 0 if it has none."""
    medians = np.zeros(numbers.shape[1])
    step = max(1, _SORTED_AT_ONCE // len(numbers))
    for start in range(0, len(medians), step):
        columns = numbers[:, start : start + step].T.copy()
        columns.sort()  # NaN goes last
        counts, each = (~np.isnan(columns)).sum(axis=1), np.arange(len(columns))
        middle = columns[each, (counts - 1) // 2] / 2 + columns[each, counts // 2] / 2
        medians[start : start + step] = np.where(counts, middle, 0)
    return medians


def _moments(numbers: Matrix) -> tuple[Floats, Floats]:
    """Each column's mean and standard deviation, which is 1 for a constant column."""
    numbers = np.asarray(numbers.toarray() if sparse.issparse(numbers) else numbers, dtype=np.float64)
    low, high = numbers.min(axis=0), numbers.max(axis=0)
    # Squares of very large or very small numbers would leave the range of floats.
    unit = np.where(low < high, np.maximum(-low, high), 1.0)
    shrunk = np.where(low < high, numbers, 0) / unit
    means, deviations = shrunk.mean(axis=0) * unit, shrunk.std(axis=0) * unit
    return np.where(low < high, means, low), np.where(low < high, deviations, 1.0)
