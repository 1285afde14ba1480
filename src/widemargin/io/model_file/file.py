"""The model file: a line with the version, a line of JSON, the arrays' bytes, and a checksum of it all."""

import hashlib
import json
import math
import re
from importlib import import_module
from typing import Any, BinaryIO

import numpy as np
import sklearn
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

import widemargin
from widemargin.io.libsvm.header import LIBLINEAR, LIBSVM
from widemargin.io.model_file.values import TOO_DEEP, Decoder, Encoder
from widemargin.io.model_file.versions import Conversion, VersionError
from widemargin.io.streams import PIECE, PathLike, atomic_write, open_input, read_rest, source_name
from widemargin.native.resources import require_memory

VERSION = 1
MAGIC = b"widemargin model "
_FIRST_LINE = re.compile(re.escape(MAGIC) + rb"([1-9]\d{0,8})\r?\n")
_DIGEST_SIZE = hashlib.sha256().digest_size
# Plain little-endian data: nothing that holds a pointer.
_DTYPE = re.compile(r"[<|][biufUS]\d+|<[Mm]8(\[\w+\])?")
# The JSON of a table with the most columns that can be read takes less than this.
_LONGEST_HEADER = 256 * PIECE
_HEADER_TEXT = re.compile(rb"[ -~\t\r]*\n?")
_FAULTS = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError)


def save(model: Any, path: PathLike) -> None:
    """Write a fitted model to a file, which `load` reads back with the same scores, bit for bit.

    An existing file is replaced only once the new one is complete.

    Parameters
    ----------
    model : estimator
        An estimator or transformer of this package, alone or with scikit-learn's pipelines, encoders,
        vectorizers, searches and wrappers around it.
    path : str or path

    Raises
    ------
    ValueError
        If the model is not fitted, or holds a function or an object of another class. The message names it.

    Notes
    -----
    The file holds no pickle. The loaded model has the same arguments and fitted attributes, and
    ``partial_fit`` goes on where it stopped. Requests for metadata routing are not kept.

    **What a file can hold.** It can hold every estimator, transformer and kernel of this package, with
    `Certificate` and `Compression`, and these parts of scikit-learn:

    - From ``pipeline`` and ``compose``: ``Pipeline`` (without its ``memory``), ``FeatureUnion``,
      ``ColumnTransformer``, ``make_column_selector`` and ``TransformedTargetRegressor``.
    - From ``preprocessing``: the scalers and encoders, ``Normalizer``, ``PowerTransformer``,
      ``QuantileTransformer``, ``KBinsDiscretizer``, ``Binarizer``, ``PolynomialFeatures``,
      ``SplineTransformer`` and ``FunctionTransformer``.
    - From ``impute``: ``SimpleImputer``, ``KNNImputer`` and ``MissingIndicator``.
    - From ``feature_extraction``: ``TfidfVectorizer``, ``CountVectorizer``, ``HashingVectorizer``,
      ``TfidfTransformer``, ``DictVectorizer`` and ``FeatureHasher``.
    - Every transformer of ``feature_selection``, ``kernel_approximation`` and ``random_projection``, such as
      ``SelectKBest``, ``RFE`` and ``Nystroem``.
    - ``PCA``, ``IncrementalPCA``, ``KernelPCA``, ``TruncatedSVD``, ``NMF``, ``FastICA``, ``FactorAnalysis``
      and ``LinearDiscriminantAnalysis``.
    - ``CalibratedClassifierCV``, ``FrozenEstimator`` and ``SelfTrainingClassifier``.
    - From ``model_selection``: ``GridSearchCV``, ``RandomizedSearchCV``, ``FixedThresholdClassifier``,
      ``TunedThresholdClassifierCV`` and the splitters.
    - Every wrapper of ``multiclass`` and ``multioutput``, and from ``ensemble`` bagging, voting, stacking and
      AdaBoost.
    - For stacking or selecting: ``LogisticRegression``, ``LinearRegression``, ``Ridge``, ``RidgeCV`` and
      ``Lasso``.

    Some functions are stored by name: NumPy's element-wise ones such as ``log1p``, scikit-learn's metrics
    (also inside ``make_scorer``) and feature scores such as ``chi2``, and SciPy's common distributions such
    as ``loguniform``.

    Anything else is refused by name before the file is touched. That includes your own function as a kernel,
    tokenizer or scorer, a subclass, and a tree. Convert an estimator of ``sklearn.svm`` with `from_sklearn`
    first.

    **Limits.** `save` and `load` raise ``ValueError`` for more than 8 estimators within one another, counting
    the outermost pipeline and the learner, and for more than 100 other values within one another, such as
    lists. The line of JSON, which holds names and labels but no numeric array, may take 256 MB.

    **The format, version 1.** A file has four parts, with nothing between them:

    - The line ``widemargin model 1``, whose number is the version, and a line feed.
    - One JSON object in ASCII, and a line feed.
    - The bytes of each array, in order.
    - The 32 bytes of the SHA-256 digest of all that comes before.

    In the JSON object, ``written_by`` is the version of this package, and ``scikit_learn`` is the version of
    scikit-learn, which files of release 0.1.0 lack. ``arrays`` has an entry for each array, with its
    ``dtype`` (NumPy's code, such as ``<f8``, always little-endian), its ``shape`` and its ``order`` (``C`` or
    ``F``). ``model`` is a value. As a value, ``null``, ``true``, ``false``, a finite number, a string or a
    list stands for itself. Any other value is an object, whose member ``type`` is one of these:

    - A class, such as ``widemargin.SVC``. ``arguments`` and ``fitted`` map names to values. The object stands
      for the class called with those arguments, with those fitted attributes. If there is an ``output``, it
      is passed to ``set_output(transform=output)``. There may also be a ``compact``.
    - An estimator of scikit-learn. It also has ``state``, with its other attributes, and ``changed``, which
      lists the arguments that are not at their defaults.
    - A part of such an estimator, such as ``sklearn.calibration.fold``. It stands for an object of a private
      class, with the attributes in ``state``.
    - ``array``, whose ``index`` names an entry of ``arrays``, or ``scalar``, a NumPy scalar that is stored in
      ``array``.
    - ``objects``, an array of Python values with a ``shape`` and ``items``.
    - ``masked``, a masked array whose ``parts`` are the data and the mask.
    - ``csr_array``, ``csr_matrix``, ``csc_array`` or ``csc_matrix``, with a ``shape``, and with the data, the
      indices and the offsets as its ``parts``.
    - ``tuple``, ``set`` or ``frozenset``, whose ``items`` are the values; ``dict`` or ``Bunch``, whose
      ``items`` are pairs of a key and a value; or ``range`` or ``slice``, whose ``items`` are the start, the
      stop and the step.
    - ``function`` (a function or a type), ``dtype`` or ``distribution``. The ``items`` are a name from a
      fixed list, and a frozen distribution's arguments.
    - ``date``, ``datetime``, ``Decimal``, ``Timestamp``, ``Interval``, ``NAType`` or ``NaTType``, for a
      category or a missing value. The ``items`` are its text, or an interval's ends and its closed side. The
      last four need pandas.
    - ``kernel``, a sum or product of over 16 terms, whose ``items`` are kernels, ``"+"`` and ``"*"`` in
      postfix order. Shorter ones are stored as nested `Sum` and `Product`.
    - ``float``, whose ``value`` is ``"inf"``, ``"-inf"`` or ``"nan"``, or ``bytes``, with their ``hex``.
    - ``RandomState`` or ``Generator``, with the ``state`` of a NumPy random generator.

    ``compact`` names the attributes that are stored smaller than users see them: ``support_vectors_`` in
    float32 if the training data was, and a ``dual_coef_`` of many classes without its zeros. They read as
    float64 after loading, and a reader that ignores ``compact`` gets the same scores. A pickle holds the same
    compact forms, and names each class by its public path, such as ``widemargin.SVC``.

    Examples
    --------
    >>> import os, tempfile
    >>> from widemargin import SVC, load, save
    >>> model = SVC().fit([[0.0], [1.0]], ["no", "yes"])
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     save(model, os.path.join(folder, "model.wm"))
    ...     load(os.path.join(folder, "model.wm")).predict([[0.9]]).tolist()
    ['yes']
    """
    if not isinstance(model, BaseEstimator):
        raise ValueError(f"save(model, path) takes an estimator first, not a {type(model).__name__}.")
    encoder = Encoder()
    tree = encoder.encode(model, type(model).__name__)
    check_is_fitted(model)
    stored = [_to_bytes(array) for array in encoder.arrays]
    versions = {"written_by": widemargin.__version__, "scikit_learn": sklearn.__version__}
    header = versions | {"model": tree, "arrays": [entry for entry, _ in stored]}
    text = b"%s%d\n%s\n" % (MAGIC, VERSION, json.dumps(header, allow_nan=False).encode())
    if len(text) > _LONGEST_HEADER:
        raise ValueError(f"Cannot save the model: its names and labels take over {_LONGEST_HEADER >> 20} MB.")
    digest = hashlib.sha256()
    with atomic_write(path) as file:
        for part in (memoryview(text), *(content for _, content in stored)):
            digest.update(part)
            file.write(part)
        file.write(digest.digest())


def load(path: PathLike) -> Any:
    """Read a model that `save`, LIBSVM or LIBLINEAR wrote. No code in the file is run.

    Parameters
    ----------
    path : str or path
        The file, which may be compressed with gzip, bzip2 or xz.

    Returns
    -------
    estimator
        A LIBSVM model becomes an `SVC`, `NuSVC`, `OneClassSVM`, `SVR` or `NuSVR`, and one of LIBLINEAR a
        `LinearSVC`, `LogisticClassifier`, `LinearSVR` or `OneClassSVM`.

    Raises
    ------
    ValueError
        If the file is not a model, is truncated or corrupt, or needs another version of this package or of
        scikit-learn.

    Notes
    -----
    Any other file is refused from its first bytes, and no more of a model file is read than its header
    declares. Fitted arrays that were replaced before saving, say by float16 support vectors, are used if they
    fit together. Otherwise `load` or the first prediction raises ``ValueError``.

    **Other versions of scikit-learn.** A file that was saved with any of scikit-learn 1.6 to 1.10 gives the
    same answers under any other of them. Where a version would read the saved state differently, `load`
    converts it.

    - From 1.10, ``CalibratedClassifierCV`` calibrates probabilities, if there are any, and not scores. So
      each fold's classifier is put in a `CalibratorInput`.
    - ``LogisticRegression`` lost ``multi_class`` and replaced ``penalty`` in 1.8, and replaced ``C`` in 1.10.
      Its arguments are translated, and one class against the rest becomes a ``OneVsRestClassifier``. The
      default threshold of ``SelectFromModel`` follows those arguments, so its ``threshold`` is set.
    - From 1.8, ``OneHotEncoder(handle_unknown="warn")`` counts an unknown category as infrequent, so
      ``handle_unknown`` is set.
    - From 1.8, ``SimpleImputer(strategy="constant")`` drops a column that was empty in training. The loaded
      step keeps the columns that it had.
    - 1.10 stores the constant features and periodic splines of ``SplineTransformer`` differently, so they are
      rebuilt.

    One change is not converted: from 1.8, ``OneVsRestClassifier`` gives exactly equal scores to the first
    class, and not to the last. If the model uses something that the installed version cannot compute, such as
    ``CalibratedClassifierCV(method="temperature")`` under 1.6, a ``ValueError`` names it and both versions.
    Across a version after 1.10, a file that holds scikit-learn's classes loads with a warning.

    **Models of LIBSVM and LIBLINEAR.** These predict as those programs do. Their classes are in
    ``widemargin.io.libsvm`` and ``widemargin.io.liblinear``, as in ``widemargin.io.libsvm.SVC``. ``classes_``
    is sorted and the signs are scikit-learn's, while ``label_order_`` has the file's order, which decides
    ties. The files do not record ``C``, ``nu`` or ``epsilon``, so those arguments keep their defaults, and
    there is no ``certificate_``. ``X`` may have more columns than ``n_features_in_``, or fewer if it is
    sparse.

    - If a LIBSVM model has probabilities, ``predict`` gives the most probable class, as ``svm-predict -b 1``
      does. For votes, call ``set_params(probability=False)``.
    - The first column of a LIBSVM model is index 1, or index 0 if a support vector has that index.
      ``first_index_`` says which, and ``read_data(path, model=loaded)`` lines a file up with it.
    - A LIBSVM file states neither the number of features nor the training rows. So ``n_features_in_`` is the
      least that it can be, and ``support_`` merely counts the vectors.
    - The first column of a LIBLINEAR model is index 1. Its ``predict_proba`` gives what ``-b 1`` does, which
      is each class's logistic function divided by their sum.
    """
    name = source_name(path)
    with open_input(path) as file:
        start = file.readline(len(MAGIC) + 16)
        if not start:
            raise ValueError(f"{name} is empty, so it is not a model file.")
        if MAGIC.startswith(start[: len(MAGIC)]):
            return _read(file, start, name)
        start += file.read(256)
        if not (format := LIBSVM if LIBSVM.starts(start) else LIBLINEAR).starts(start):
            raise ValueError(
                f"{name} is not a model file of widemargin, LIBSVM or LIBLINEAR, or its start is corrupt."
            )
        content = format.read(file, name, start)
    return import_module(f"widemargin.io.{format.library.lower()}.estimators").parse_estimator(content, name)


def _read(file: BinaryIO, first_line: bytes, name: str) -> Any:
    """No more is read than the header declares, so a small compressed file cannot fill the memory."""
    if not (version := _FIRST_LINE.fullmatch(first_line)):
        raise ValueError(f"{name} is truncated or corrupt: its first line has no version.")
    if int(version[1]) > VERSION:
        raise ValueError(
            f"{name} is a model file of version {int(version[1])}, newer than the version {VERSION} that "
            f"widemargin {widemargin.__version__} reads. Upgrade widemargin."
        )
    try:
        line = _header_line(file)
        header = json.loads(line)
        size = sum(map(_size, header["arrays"]))
        require_memory(2 * size, "Loading its arrays", "")
    except RecursionError:
        raise ValueError(f"{name} cannot be loaded: {TOO_DEEP}") from None
    except MemoryError as error:
        raise ValueError(f"{name} is corrupt, or too large for this machine. {error}".strip()) from None
    except _FAULTS as error:
        raise ValueError(f"{name} is truncated or corrupt: its header is malformed: {error}") from None

    content = memoryview(read_rest(file, name, most=size + _DIGEST_SIZE + 1))
    digest = hashlib.sha256(first_line + line)
    digest.update(content[:-_DIGEST_SIZE])
    if digest.digest() != content[-_DIGEST_SIZE:]:
        raise ValueError(f"{name} is truncated or corrupt: its checksum does not match.")
    # Files that do not say are from release 0.1.0, which needed this version.
    written_with = str(header.get("scikit_learn", "1.9"))
    try:
        arrays = _from_bytes(header["arrays"], content[:-_DIGEST_SIZE])
        model = Decoder(arrays, Conversion(written_with)).decode(header["model"])
        arrays.clear()  # the decoder refers to itself, and would hold them until the next garbage collection
        if not isinstance(model, BaseEstimator):
            raise ValueError("it holds no estimator.")
        if b'"type": "sklearn.' in line:
            Conversion(written_with).warn_if_unknown(name)
        return model
    except VersionError as error:
        raise ValueError(
            f"{name} was saved with scikit-learn {written_with}, and the {sklearn.__version__} that is "
            f"installed {error}. Install scikit-learn {written_with}, or fit the model again."
        ) from None
    except RecursionError:
        raise ValueError(f"{name} cannot be loaded: {TOO_DEEP}") from None
    except _FAULTS as error:
        raise ValueError(f"{name} is malformed, or needs a newer widemargin: {error}") from error


def _header_line(file: BinaryIO) -> bytearray:
    line = bytearray()
    while not line.endswith(b"\n"):
        piece = file.readline(PIECE)
        if not piece or not _HEADER_TEXT.fullmatch(piece) or not (line or piece).startswith(b"{"):
            raise ValueError("it is not a line of JSON.")
        line += piece
        if len(line) > _LONGEST_HEADER:
            raise ValueError(f"it is longer than {_LONGEST_HEADER >> 20} MB.")
    return line


def _size(entry: dict[str, Any]) -> int:
    """The bytes that an array takes."""
    dtype, shape = entry["dtype"], entry["shape"]
    if not _DTYPE.fullmatch(dtype) or len(shape) > 32 or not all(type(n) is int and n >= 0 for n in shape):
        raise ValueError(f"an array has the type {dtype!r:.40} and the shape {shape!r:.80}.")
    return int(np.dtype(dtype).itemsize * math.prod(shape))


def _to_bytes(array: NDArray[Any]) -> tuple[dict[str, Any], memoryview]:
    """The order in memory is kept, since a matrix product's rounding depends on it."""
    by_column = array.ndim == 2 and abs(array.strides[0]) < abs(array.strides[1])
    dtype = array.dtype.newbyteorder("<")
    flat = np.ascontiguousarray(array.T if by_column else array, dtype).reshape(-1)
    entry = {"dtype": flat.dtype.str, "shape": array.shape, "order": "F" if by_column else "C"}
    return entry, flat.view(np.uint8).data


def _from_bytes(entries: list[dict[str, Any]], content: memoryview) -> list[NDArray[Any]]:
    arrays, start = [], 0
    for entry in entries:
        flat = np.frombuffer(content[start:], entry["dtype"], math.prod(entry["shape"]))
        start += flat.nbytes
        flat = flat.astype(flat.dtype.newbyteorder("="))
        arrays.append(flat.reshape(entry["shape"], order=entry["order"]))
    if start != len(content):
        raise ValueError("it has more bytes than its arrays take.")
    return arrays
