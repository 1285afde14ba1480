"""The data sets, as the float32 input that every contender gets.

The data folder holds ``mnist/`` (the four IDX files), ``libsvm/`` (files in LIBSVM's format, where ``.t``
marks a test set), ``tables/`` and ``suite/`` (gzipped CSV) and ``modern/`` (embeddings and fingerprints, as
``.npz``). Where there is no test set, every fifth row is one.
"""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.datasets import load_svmlight_files, make_classification
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import OneHotEncoder

from benchmarks.settings import Settings
from widemargin.io.idx import read_mnist_part

_LIBSVM_FILES = {
    "a9a": ("a9a", "a9a.t"),
    "ijcnn1": ("ijcnn1", "ijcnn1.t"),
    "letter": ("letter.scale", "letter.scale.t"),
    "reuters": ("reuters", "reuters.t"),
    "heart": ("heart_scale",),
    "abalone": ("abalone",),
}
# The number of classes into which each workload merges the 77 intents.
_BANKING_CLASSES = {"banking77": 77, "banking-2": 2, "banking-6": 6}
# The same for the intents' text, and how TF-IDF makes its features.
_BANKING_TEXT: dict[str, tuple[int, dict[str, Any]]] = {
    "banking-words": (77, {"ngram_range": (1, 2)}),
    "banking-letters": (2, {"analyzer": "char_wb", "ngram_range": (2, 5)}),
    "banking-presence": (6, {"ngram_range": (1, 2), "binary": True, "use_idf": False, "norm": None}),
}
_ONE_HOT_TABLES = {
    "adult-bins": "suite/adult.csv.gz",
    "electricity-bins": "suite/electricity.csv.gz",
    "telco-bins": "suite/telco_churn.csv.gz",
}
# In those, a number becomes the category of its quantile, of so many.
_QUANTILE_BINS = 100
# The leading rows of the table that each workload takes.
_FLIGHTS_ROWS = {"flights-50k": 62_500, "flights-stiff": 15_000, "flights-cubic": 15_000, "flights-1k": 1250}


@dataclass(frozen=True)
class Dataset:
    X: Any
    y: Any
    X_test: Any
    y_test: Any

    @property
    def megabytes(self) -> float:
        arrays = [self.y, self.y_test]
        for X in (self.X, self.X_test):
            arrays += [X.data, X.indices, X.indptr] if sparse.issparse(X) else [X]
        return sum(array.nbytes for array in arrays) / 2**20

    def thinned(self, most: int) -> "Dataset":
        """At most that many rows in each part, evenly spaced, since some files are sorted by class."""
        train, test = (
            np.linspace(0, len(y) - 1, min(most, len(y)), dtype=int) for y in (self.y, self.y_test)
        )
        return Dataset(self.X[train], self.y[train], self.X_test[test], self.y_test[test])


def load(name: str, settings: Settings, *, keep_sparse: bool = False) -> Dataset:
    """The data set of that name. ``keep_sparse`` gives ``hiv`` and LIBSVM's files as CSR matrices."""
    if name.startswith("mnist"):
        data = _mnist(name, settings.data / "mnist")
    elif name == "skin":
        table = np.loadtxt(settings.data / "tables" / "skin.csv.gz", delimiter=",", skiprows=1)
        data = _split(table[:, :3].astype(np.float32) / 255, table[:, 3])
    elif name in _BANKING_CLASSES:
        with np.load(settings.data / "modern" / "banking77.npz") as file:
            X, X_test = (file[part].astype(np.float32) for part in ("X", "X_test"))
            y, y_test = (file[part] % _BANKING_CLASSES[name] for part in ("y", "y_test"))
            data = Dataset(X, y, X_test, y_test)
    elif name == "wide-1536":
        data = _wide_embeddings()
    elif name == "hiv":
        with np.load(settings.data / "modern" / "hiv.npz") as file:
            bits = np.unpackbits(file["bits"], axis=1)
            data = _split((sparse.csr_matrix(bits) if keep_sparse else bits).astype(np.float32), file["y"])
    elif name in _BANKING_TEXT:
        data = _banking_text(settings.data / "tables", *_BANKING_TEXT[name])
    elif name in _ONE_HOT_TABLES:
        data = _one_hot(settings.data / _ONE_HOT_TABLES[name])
    elif name == "noisy":
        X, y = make_classification(30_000, 16, n_informative=10, flip_y=0.2, random_state=0)
        X = (X / X.std(axis=0)).astype(np.float32)
        data = Dataset(X, y, X[:0], y[:0])
    elif name == "housing":
        X, values = _table(settings.data / "tables" / "housing.csv.gz", "median_house_value")
        data = _split(X, (values - values.mean()) / values.std())
    elif name.startswith("flights"):
        data = _split(*_table(settings.data / "tables" / "flights.csv.gz", "late", _FLIGHTS_ROWS.get(name)))
    elif (path := settings.data / "suite" / f"{name}.csv.gz").exists() and name not in _LIBSVM_FILES:
        data = _suite_table(path)
    else:
        data = _libsvm(name, settings.data / "libsvm", keep_sparse or name == "reuters")
    return data.thinned(settings.rows) if settings.rows else data


def _split(X: Any, y: Any) -> Dataset:
    test = np.arange(len(y)) % 5 == 4
    return Dataset(X[~test], y[~test], X[test], y[test])


def _wide_embeddings(rows: int = 20_000, width: int = 1536, factors: int = 40) -> Dataset:
    """Generated rows of unit length, which mix a few factors with noise, and have noisy labels."""
    normal = np.random.default_rng(0).standard_normal
    X = normal((rows, factors)) @ normal((factors, width)) + 3 * normal((rows, width))
    y = X[:, :50].mean(axis=1) + 0.5 * normal(rows) > 0
    return _split((X / np.linalg.norm(X, axis=1, keepdims=True)).astype(np.float32), y.astype(np.int64))


def _table(path: Path, label: str, rows: int | None = None) -> tuple[Any, Any]:
    """Without rows that have an empty cell, with numbers standardised, and a 0/1 column for each category."""
    import pandas

    table = pandas.read_csv(path, nrows=rows).dropna()
    y, numbers = table.pop(label).to_numpy(), table.select_dtypes("number").columns
    table[numbers] = (table[numbers] - table[numbers].mean()) / table[numbers].std(ddof=0)
    return np.ascontiguousarray(pandas.get_dummies(table), dtype=np.float32), y


def read_table(path: Path) -> tuple[Any, Any]:
    """A data frame, in which only an empty cell is missing, and its last column."""
    import pandas

    table = pandas.read_csv(path, keep_default_na=False, na_values=[""])
    y = table.pop(table.columns[-1]).to_numpy()
    return table, y


def split_table(X: Any, y: Any, whole: bool = False) -> Dataset:
    """A random split, of which at most 6,000 and 8,000 rows are kept unless it is to be ``whole``."""
    X, X_test, y, y_test = train_test_split(X, y, test_size=0.3, random_state=0)
    train, test = (None, None) if whole else (6000, 8000)
    return Dataset(X[:train], y[:train], X_test[:test], y_test[:test])


def _suite_table(path: Path) -> Dataset:
    """With numbers standardised, and categories as 0/1."""
    import pandas

    table, y = read_table(path)
    numbers = table.select_dtypes("number").columns
    table[numbers] = ((table[numbers] - table[numbers].mean()) / table[numbers].std(ddof=0)).fillna(0)
    return split_table(np.ascontiguousarray(pandas.get_dummies(table), dtype=np.float32), y)


def _one_hot(path: Path) -> Dataset:
    """A sparse 0/1 column for each category, and for each quantile of a number."""
    import pandas

    table = pandas.read_csv(path, keep_default_na=False, na_values=[""])
    y, numbers = table.pop(table.columns[-1]).to_numpy(), table.select_dtypes("number").columns
    table[numbers] = table[numbers].rank(pct=True) * _QUANTILE_BINS // 1
    return _split(OneHotEncoder(dtype=np.float32).fit_transform(table), np.unique(y, return_inverse=True)[1])


def _banking_text(folder: Path, classes: int, options: dict[str, Any]) -> Dataset:
    import pandas

    train, test = (pandas.read_csv(folder / f"{name}.csv.gz") for name in ("banking77", "banking77.t"))
    words, intents = (
        TfidfVectorizer(dtype=np.float32, **options).fit(train["text"]),
        np.unique(train["category"]),
    )
    X, X_test = (words.transform(part["text"]) for part in (train, test))
    y, y_test = (np.searchsorted(intents, part["category"]) % classes for part in (train, test))
    return Dataset(X, y, X_test, y_test)


def _mnist(name: str, folder: Path) -> Dataset:
    parts = []
    for part in ("train", "t10k"):
        images, labels = read_mnist_part(folder, part)
        parts += [images.reshape(len(images), -1).astype(np.float32) / 255, labels.astype(np.int64)]
    data = Dataset(*parts)
    if name == "mnist-10k":
        return replace(data, X=data.X[:10_000].copy(), y=data.y[:10_000].copy())
    if name == "mnist-rotated":  # the same problem, without zeros or whole numbers to exploit
        normal = np.random.default_rng(0).standard_normal((data.X.shape[1],) * 2)
        rotation = np.linalg.qr(normal).Q.astype(np.float32)
        return replace(data, X=data.X @ rotation, X_test=data.X_test @ rotation)
    return data


def _libsvm(name: str, folder: Path, keep_sparse: bool) -> Dataset:
    paths = [folder / file for file in _LIBSVM_FILES[name]]
    paths = [path if path.exists() else path.with_name(f"{path.name}.bz2") for path in paths]
    parts = load_svmlight_files(paths, dtype=np.float32, zero_based=False)
    # scikit-learn refuses 64-bit indices, which its own reader returns.
    parts[::2] = [
        sparse.csr_matrix((X.data, X.indices.astype(np.int32), X.indptr.astype(np.int32)), shape=X.shape)
        if keep_sparse
        else X.toarray()
        for X in parts[::2]
    ]
    return Dataset(*parts) if len(paths) == 2 else _split(*parts)
