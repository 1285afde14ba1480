"""What turns the columns of a data file into points. It is the first step of a trained pipeline."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.utils.validation import check_array, check_is_fitted

from widemargin._arrays import Floats, Indices, Matrix, is_frame
from widemargin.io.tables.schema import NUMERIC_ROLES, Schema
from widemargin.native.resources import require_memory

_SCALES = ("standard", "max", "common", None)
# Points are sparse if they have more features than this, and this many times as many as there are columns.
_MOST_DENSE_FEATURES, _MOST_DENSE_GROWTH = 100, 10
# A scale is kept for every feature up to the largest index, used or not.
_MOST_SCALED_FEATURES = 100_000_000
_SORTED_AT_ONCE = 1 << 20


class Preprocessor(TransformerMixin, BaseEstimator):
    """Fills empty cells, encodes categories and scales numbers, as learnt from the training data.

    ``widemargin train`` saves ``Pipeline([("prepare", Preprocessor()), ("learn", estimator)])``.

    A data frame of pandas, Polars or Arrow is read as a file is: its schema is inferred in ``fit``, which
    leaves out ids and empty columns, and is applied in ``transform``. An empty number becomes its column's
    median. A date is a number, its days since the start of 1970, and so are the seconds of a duration or a
    time of day. A column of categories becomes one 0/1 feature for each, in its place; an empty cell is a
    category too, and an unknown one is all zeros. Free text becomes the TF-IDF weights of the words and word
    pairs that occur in two rows or more, with logarithmic counts, and of length 1 in each row. An empty text
    is all zeros, and an unknown word is ignored.

    Parameters
    ----------
    scale : {"standard", "max", "common"} or None, default="standard"
        ``"standard"`` gives each column mean 0 and variance 1. ``"max"`` divides each by its largest
        magnitude, and ``"common"`` all by the largest of any; those two keep a sparse matrix sparse.
    layout : dict, optional
        The training `Dataset`'s ``layout``, with the schema by which later files and data frames are read.
    schema : dict, optional
        For some columns, a role or a dict of properties in place of those that are inferred, as in
        `read_data`.
    sparse_output : bool, optional
        Whether the points of a table with categories or text are sparse. By default they are if it has text,
        or if they have over 100 features and over 10 for each column.

    Attributes
    ----------
    schema_ : object
        Its ``fields`` are the training table's columns, and its ``features`` those that are input columns
        here. Each has a ``name``, a ``role``, ``categories`` and the other properties that ``schema`` takes.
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
        The number of input columns, without those of a data frame that were left out.

    Examples
    --------
    >>> X = np.array([[1.0, "red"], [3.0, "blue"], [np.nan, "red"]], dtype=object)
    >>> Preprocessor(scale=None).fit_transform(X).tolist()
    [[1.0, 0.0, 1.0], [3.0, 1.0, 0.0], [2.0, 0.0, 1.0]]
    """

    __module__ = "widemargin.io"
    # Models of earlier releases lack these attributes.
    schema = sparse_output = None
    layout_: dict[str, Any] | None = None
    sparse_: bool = False
    dates_: Sequence[int] = ()
    vocabularies_: Mapping[int, list[str]] = MappingProxyType({})

    def __init__(
        self,
        scale: str | None = "standard",
        layout: dict[str, Any] | None = None,
        *,
        schema: Mapping[str | int, Any] | None = None,
        sparse_output: bool | None = None,
    ) -> None:
        self.scale = scale
        self.layout = layout
        self.schema = schema
        self.sparse_output = sparse_output

    @property
    def schema_(self) -> Schema:
        usual = {"features": range(self.n_features_in_)}
        return Schema.from_layout(usual | self._input_layout(), self.categories_)

    def fit(self, X: Matrix, y: Any = None) -> Self:
        """Learn the schema, the vocabularies, the medians and the scales."""
        if self.scale not in _SCALES:
            raise ValueError(f"scale must be one of {_SCALES}, not {self.scale!r}.")
        self.__dict__.pop("feature_names_in_", None)
        X = checked_table(X)
        self.categories_: list[list[str] | None] | None = None
        self.idf_: dict[int, Floats] = {}
        self.layout_, self.dates_, self.vocabularies_ = None, [], {}
        if self.schema and sparse.issparse(X):
            raise ValueError("A schema is for the columns of a table, and X is a sparse matrix.")
        numbers = self._fit_table(X) if _is_table(X) or self.schema else X
        self.n_features_in_ = numbers.shape[1]
        if "features" in self._input_layout():
            self.dates_ = [j for j, field in enumerate(self.schema_.features) if field.role == "date"]
        return self._fit_numbers(numbers)

    def _fit_numbers(self, numbers: Matrix) -> Self:
        self.fill_ = None if sparse.issparse(numbers) else _medians(numbers)
        if self.scale:
            _require_room_to_scale(self.n_features_in_)
        self.center_: Floats | None = None
        self.scale_: Floats | None = None
        if self.scale == "standard":
            self.center_, self.scale_ = moments_of(self._filled(numbers))
        elif self.scale:
            largest = abs(self._filled(numbers)).max(axis=0)
            largest = (largest.toarray() if sparse.issparse(largest) else largest).ravel().astype(np.float64)
            largest = np.full_like(largest, largest.max()) if self.scale == "common" else largest
            self.scale_ = np.where(largest > 0, largest, 1.0)
        return self

    def _reading_as(self, fitted: "Preprocessor") -> Self:
        """Takes over the schema, the vocabularies and the medians of a step with the same arguments."""
        self.__dict__.update({name: value for name, value in vars(fitted).items() if name.endswith("_")})
        return self

    def transform(self, X: Matrix) -> Matrix:
        """The points that stand for the rows of ``X``. The columns of a data frame are matched by name."""
        check_is_fitted(self)
        X, columns = self._columns(X)
        points = self._filled(X)
        if self.center_ is not None:
            points = (points.toarray() if sparse.issparse(points) else points) - self.center_
        if self.scale_ is not None and sparse.issparse(points):
            scaled = points.data / self.scale_[points.indices]
            points = sparse.csr_array((scaled, points.indices, points.indptr), shape=points.shape)
        elif self.scale_ is not None:
            points = points / self.scale_.astype(points.dtype)
        return self._encoded(points, columns) if self.categories_ or self.vocabularies_ else points

    def get_feature_names_out(self, input_features: Any = None) -> Any:
        """The name of each feature of the points: a column's name, ``name=category`` or ``name:term``."""
        check_is_fitted(self)
        given = [] if input_features is None else list(input_features)
        names = given if len(given) == self.n_features_in_ else self._names()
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

    def _columns(self, X: Matrix) -> tuple[Matrix, list[Any]]:
        """As `_read` gives them. A plain matrix of numbers is left as it is, and has no list of columns."""
        X, columns = checked_table(X), list[Any]()
        if sparse.issparse(X) and (self.layout or {}).get("format") == "libsvm":
            # LIBSVM text does not state its width.
            X = X[:, : self.n_features_in_]
            X.resize((X.shape[0], self.n_features_in_))
        widths = (self.n_features_in_, (self.layout_ or {}).get("width") if not self.layout else None)
        if not is_frame(X) and X.shape[1] not in widths:
            raise ValueError(
                f"X has {X.shape[1]} features, but Preprocessor is expecting {self.n_features_in_} "
                "features as input."
            )
        is_plain = not (self.schema or self.categories_ or self.vocabularies_)
        if _is_table(X) or not is_plain or X.shape[1] != self.n_features_in_:
            X, columns = _read(X.toarray() if sparse.issparse(X) else X, self.schema_)
        return X, columns

    def _input_layout(self) -> dict[str, Any]:
        """The layout by which new rows are read. Earlier releases kept parts of it in other attributes."""
        layout = dict(self.layout_ or self.layout or {})
        names = list(getattr(self, "feature_names_in_", ())) or None
        if "features" not in layout and (names or self.dates_ or self.categories_):
            n = self.n_features_in_
            layout = {"format": "table", "names": names, "features": list(range(n))}
            layout |= {"width": n, "label": None} if names else {"width": n + 1, "label": n}
        if self.dates_ and "schema" not in layout:
            layout["dates"] = [layout["features"][j] for j in self.dates_]
        return layout

    def _names(self) -> list[str] | None:
        layout = self._input_layout()
        return [layout["names"][j] for j in layout["features"]] if layout.get("names") else None

    def _fit_table(self, X: Any) -> Floats:
        """Learn the schema and the vocabularies. The result is the numbers, as `_read` gives them."""
        from widemargin.io.tables.frames import infer_schema

        layout = self.layout or {}
        schema = infer_schema(
            X, self.schema, Schema.from_layout(layout, None) if "features" in layout else None
        )
        fields, found = schema.features, schema.to_layout()
        # Where the file's layout says it all, it is not stored twice.
        self.layout_ = None if found == layout else found
        if schema.names and not layout:
            self.feature_names_in_ = np.array([field.name for field in fields], dtype=object)
        categories = [list(field.categories) if field.role == "category" else None for field in fields]
        self.categories_ = categories if any(categories) else None
        numbers, columns = _read(X, schema)
        vocabularies = {}
        for j in (j for j, field in enumerate(fields) if field.role == "text"):
            vocabularies[j], self.idf_[j] = _fit_text(columns[j])
        self.vocabularies_ = vocabularies
        width = sum(self._widths(len(fields)))
        if not width:
            raise ValueError("No word of the text occurs in two rows, so there is nothing to learn from.")
        is_wide = width > max(_MOST_DENSE_FEATURES, _MOST_DENSE_GROWTH * len(fields))
        self.sparse_ = (is_wide and self.sparse_output is None) or bool(self.sparse_output)
        return numbers

    def _widths(self, count: int) -> list[int]:
        """The number of features that stand for each input column."""
        categories = self.categories_ or [None] * count
        return [len(self.vocabularies_.get(j, known or [""])) for j, known in enumerate(categories)]

    def _encoded(self, numbers: Floats, columns: list[Any]) -> Matrix:
        """The points. Each column but one of text has one entry a row: its number, or a 1 at its category."""
        rows, count = numbers.shape
        starts = np.cumsum([0, *self._widths(count)])
        index = np.int32 if max(starts[-1], numbers.size) < 2**31 else np.int64
        places: Any = np.tile(np.minimum(starts[:-1], starts[-1] - 1).astype(index), (rows, 1))
        for j in (j for j, known in enumerate(self.categories_ or []) if known):
            numbers[:, j] = columns[j] >= 0
            places[:, j] += np.maximum(columns[j], 0)
        offsets = np.arange(0, numbers.size + 1, count, dtype=index)
        points: Any = sparse.csr_array((numbers.ravel(), places.ravel(), offsets), (rows, int(starts[-1])))
        points.eliminate_zeros()
        for j in filter(self.vocabularies_.get, self.vocabularies_):
            weights = self._word_weights(j, columns[j])
            points += sparse.csr_array(
                (weights.data, weights.indices + index(starts[j]), weights.indptr), points.shape
            )
        is_sparse = self.sparse_ or (self.vocabularies_ and self.sparse_output is None)
        return points if is_sparse else points.toarray()

    def _word_weights(self, j: int, texts: Any) -> Matrix:
        if not self.vocabularies_[j]:
            return sparse.csr_array((len(texts), 0))
        vectorizer = _vectorizer(vocabulary=self.vocabularies_[j])
        vectorizer.idf_ = self.idf_[j]
        return vectorizer.transform([text or "" for text in texts])

    def _feature_columns(self) -> Indices:
        """The input column of each feature of the points."""
        return np.arange(self.n_features_in_).repeat(self._widths(self.n_features_in_))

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


def checked_table(X: Any) -> Any:
    """A data frame as it is, or else a matrix of floats or of objects."""
    if is_frame(X):
        return X
    if sparse.issparse(X):
        return sparse.csr_array(X, dtype=np.result_type(X.dtype, np.float32))
    X = check_array(
        np.asarray(X, dtype=None if hasattr(X, "dtype") else object), dtype=None, ensure_all_finite=False
    )
    if X.dtype.kind in "Mm":
        return X.astype(f"{X.dtype.kind}8[us]").astype(object)
    return X.astype(np.result_type(X.dtype, np.float32) if X.dtype.kind in "biuf" else object, copy=False)


def _is_table(X: Any) -> bool:
    return is_frame(X) or X.dtype == object


def _read(X: Any, schema: Schema) -> tuple[Floats, list[Any]]:
    """The numbers, with zeros in the columns of categories and of text, and all the columns."""
    # This loads Arrow, which a matrix of numbers does without.
    from widemargin.io.tables.frames import read_columns

    columns = read_columns(X, schema)
    numbers = np.zeros((len(columns[0]), len(columns)))
    for j, field in enumerate(schema.features):
        if field.role in NUMERIC_ROLES:
            numbers[:, j] = columns[j]
    return numbers, columns


def _fit_text(texts: Any) -> tuple[list[str], Floats]:
    """The terms and their weights. One from a single row, such as a card's number, is not kept."""
    try:
        vectorizer = _vectorizer(min_df=2).fit([text or "" for text in texts])
    except ValueError:  # no term is left
        return [], np.zeros(0)
    return vectorizer.get_feature_names_out().tolist(), vectorizer.idf_


def _vectorizer(**settings: Any) -> TfidfVectorizer:
    """Saved models rely on these settings. A word of one character counts too."""
    return TfidfVectorizer(token_pattern=r"\w+", ngram_range=(1, 2), sublinear_tf=True, **settings)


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


def moments_of(numbers: Matrix) -> tuple[Floats, Floats]:
    """Each column's mean and standard deviation, which is 1 for a constant column."""
    numbers = np.asarray(numbers.toarray() if sparse.issparse(numbers) else numbers, dtype=np.float64)
    low, high = numbers.min(axis=0), numbers.max(axis=0)
    # Squares of very large or very small numbers would leave the range of floats.
    unit = np.where(low < high, np.maximum(-low, high), 1.0)
    shrunk = np.where(low < high, numbers, 0) / unit
    means, deviations = shrunk.mean(axis=0) * unit, shrunk.std(axis=0) * unit
    return np.where(low < high, means, low), np.where(low < high, deviations, 1.0)
