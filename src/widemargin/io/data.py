"""One entry to every kind of data file."""

import dataclasses
import itertools
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import closing
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from widemargin.io import arrays
from widemargin.io.dataset import Choices, Column, Dataset, InputSchema
from widemargin.io.formats import FORMATS, format_of
from widemargin.io.libsvm.data import libsvm_dataset
from widemargin.io.phrases import counted, quote
from widemargin.io.streams import Input, PathLike, whole_lines
from widemargin.io.tables.schema import DECIMALS

_TABLES = ("table", "parquet", "workbook", "jsonl", "arff")
_SEPARATORS = {"comma": ",", "semicolon": ";", "tab": "\t", "\\t": "\t", "bar": "|", "space": " "}
# The Extreme Classification Repository starts its files with the numbers of rows, features and labels.
_LINE_OF_COUNTS = re.compile(rb"\A(\xef\xbb\xbf)?\d+ +\d+ +\d+ *(?=[\r\n])")


def read_data(
    path: PathLike,
    label: str | int | None = None,
    *,
    labelled: bool = True,
    model: Any = None,
    format: str | None = None,
    header: bool | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    categories: Collection[str | int] = (),
    ignore: Collection[str | int] = (),
    text: Collection[str | int] = (),
    sheet: str | int | None = None,
    separator: str | None = None,
    schema: Mapping[str | int, Any] | None = None,
    _aside: Collection[str] = (),
) -> Dataset:
    """Read a table, LIBSVM text, NumPy arrays or IDX images, plain or compressed.

    A table is CSV, TSV, Parquet, a workbook (``.xlsx``, ``.xls``, ``.ods``), JSON Lines or ARFF.

    Parameters
    ----------
    path : str or path
        The file, a folder of Parquet files, or ``"-"`` for standard input.
    label : str or int, optional
        In a table, the label's column: its name, or its number (from 1, or back from -1). By default it
        is the last. In an archive, the labels' array. For IDX images or ``.npy``, the labels' file.
    labelled : bool, default=True
        ``False`` reads no labels. Without ``model``, every column of a table is then a feature.
    model : fitted estimator, optional
        Read the columns that this model was trained on, in its order and by its schema. Without labels,
        ``y`` is ``None``.
    format : {"table", "parquet", "workbook", "jsonl", "arff", "libsvm", "npy", "npz", "idx"}, optional
        By default the content tells. ``"table"`` is CSV or TSV.
    header : bool, optional
        Whether a table has a header. By default the content tells.
    decimal : {".", ","}, optional
        A table's decimal mark. By default the content tells.
    encoding : str, optional
        A table's encoding, such as ``"cp1252"`` or ``"utf-16"``, if it is not UTF-8.
    categories : list of str or int
        Columns to read as categories, even if they hold numbers.
    ignore : list of str or int
        Columns to leave out.
    text : list of str or int
        Columns to read as free text, which a `Preprocessor` turns into TF-IDF features.
    sheet : str or int, optional
        A workbook's sheet: its name, or its number from 1. By default the first that has a table.
    separator : str, optional
        The character between a table's cells. ``" "`` is any white space. By default the content tells.
    schema : dict, optional
        For some columns, a role or a dict of properties in place of those that are inferred, such as
        ``{"zip": "category", "born": {"order": "dmy", "first_year": 1920}, "age": {"gaps": ["-99"]}}``.

    Returns
    -------
    Dataset
        The features ``X``, unscaled, and the labels ``y``.

    Raises
    ------
    ValueError
        If the file is faulty or ambiguous. The message names the line.

    Notes
    -----
    **Numbers or categories.** A column is numbers if half of its cells are, or a quarter if they take over 12
    values. Any other cell in it is an error. The exception is a set of codes such as ``2``, ``4`` and ``5+``,
    which has at most 12 different numbers among words that recur and fill at least one cell in twenty.

    A rare spelling of a common category is read as that category, as with ``ADELIE`` or ``Adelie.`` among
    five times as many ``Adelie``. Values of one or two characters are never merged, nor are codes such as
    ``3.1`` and ``3.10``.

    **Columns that are left out**, unless they are given a role:

    - Empty columns, and those with the same text in every row.
    - Row numbers and ids. These are whole numbers that all differ, in a column without a name, or with a name
      like ``id``, ``index``, ``customer_id``, ``PassengerId`` or, from 20 rows, ``order_no``.
    - Text with 20 or more values that hardly repeat, such as names, unless it is sentences.

    **Dates and times.**

    - ``2024-02-01``, ``2024/02/01``, ``01.02.2024``, ``1 Feb 2024``, ``01-Feb-24`` and ``February 1, 2024``
      are always read. ``2019-07``, ``Jul 2019`` and ``2019-Q3`` are read as the first day of the month or the
      quarter.
    - ``01/02/2024``, ``1/2/24`` and ``01-02-2024`` are read if a day above 12 in the column, or else in the
      table, shows the order.
    - A date may be followed by a time, such as ``13:05``, ``1:05 PM`` or ``T13:05:09.5+01:00``. It is in UTC
      unless it has an offset.
    - ``13:05``, ``1:05 PM``, ``26:30:00``, ``1:40.5``, ``2 days 03:00:00``, ``1h 30m`` and ``PT90S`` are read
      as a time of day or a duration.
    - Years of two digits are kept together. A column that runs from ``45`` to ``98`` is 1945 to 1998, and one
      from ``95`` to ``20`` is 1995 to 2020.

    If the order is in doubt or a cell is no date, a note names the cell, and the column is read as categories
    or left out. At prediction that is an error. A model that was saved before schemas were stored takes the
    decimal mark and the order of dates from each new file.

    **Labels.** ``+1``, ``1`` and ``1.0`` are one label, while codes such as ``007`` stay text. The commands
    take whole numbers for a quantity, and not for classes, if they have over 1,000 different values; or over
    100, with gaps between them as prices have; or over 20, and more than half as many as there are rows.

    **Decimal marks.** A column is in doubt, and needs ``decimal``, if it has only numbers like ``1,250``, or
    if it has numbers like ``2.810`` beside ``950`` or between semicolons.

    **Headers.** Of two columns with one name, rename one or ignore it by its number. A header may be made of
    numbers in order, such as wavelengths. It may lack a name for the first column, as R writes it. It may
    have Orange's rows of types and uses, or its prefixes, as in ``cD#species``.

    **Parquet.** A column of vectors ``e`` becomes the features ``e[0]``, ``e[1]`` and so on, and the field
    ``b`` of a struct ``a`` becomes the column ``a.b``. Spark ML's vectors are read as vectors. Dictionary
    columns, such as pandas' categories, are categories. Bytes and lists of words are left out. In a folder,
    the parts come in order of their names and numbers, and a partition such as ``year=2024`` is a column,
    before the others. A Delta Lake table is refused, since its files also hold deleted rows.

    **Workbooks.** The default sheet is the first visible one with several rows and columns. A cell gives its
    stored value, whatever its display format, and a formula gives its last saved result. An error such as
    ``#DIV/0!`` is an empty cell.

    **JSON Lines.** Each line is one object, and an absent key is an empty cell. Lists of numbers and nested
    objects are read as in Parquet. Over 1,000 keys that are nearly all rare are refused, unless ``ignore``
    names the object that holds them.

    **ARFF.** Numeric, nominal, string and date attributes are read as they are declared, in dense or sparse
    rows. MEKA's ``-C`` in the relation's name says which attributes are the labels. Relational attributes and
    row weights are refused.

    **NumPy's files.** An ``.npz`` archive holds the features as ``X`` (or ``x``, ``data``, ``features``,
    ``images`` or ``arr_0``), and the labels as ``y`` (or ``Y``, ``target``, ``labels``, ``label`` or
    ``arr_1``). A matrix from ``scipy.sparse.save_npz`` is read as features without labels. An ``.npy`` matrix
    that has no file of labels is a table without a header, and a structured array's fields are its header.

    **LIBSVM text.** A row may have only a label. A first line of three counts, as the Extreme Classification
    Repository writes it, is skipped. With ``model``, features and labels that training never saw are left
    out, with a note.

    Examples
    --------
    >>> from pathlib import Path
    >>> _ = Path("fruit.csv").write_text("mass;width;fruit\\n150,5;7;apple\\n118;3,5;banana\\n")
    >>> data = read_data("fruit.csv")
    >>> data.X.tolist(), data.y.tolist()
    ([[150.5, 7.0], [118.0, 3.5]], ['apple', 'banana'])
    >>> Path("fruit.csv").unlink()
    """
    categories, ignore, text = (
        [each] if isinstance(each, Column) else each for each in (categories, ignore, text)
    )
    choices = Choices(
        label,
        labelled,
        format,
        header,
        decimal,
        encoding,
        sheet,
        categories,
        ignore,
        text,
        _aside,
        (),
        separator,
        schema or (),
    )
    (data,) = _read(path, None if model is None else InputSchema.of(model), choices, whole=True)
    return data


def read_batches(path: PathLike, model: Any, choices: Choices) -> Iterator[Dataset]:
    """The rows that `read_data` gives for a model, a few megabytes at a time where the format allows it."""
    return _read(path, InputSchema.of(model), choices, whole=False)


def _read(path: PathLike, expected: InputSchema | None, choices: Choices, whole: bool) -> Iterator[Dataset]:
    if choices.format not in (None, *FORMATS):
        raise ValueError(f"format must be one of {', '.join(FORMATS)}, not {quote(choices.format)}.")
    if choices.decimal not in (None, *DECIMALS):
        raise ValueError(f'decimal must be "." or ",", not {quote(choices.decimal)}.')
    separator = choices.separator and _SEPARATORS.get(choices.separator, choices.separator)
    if separator is not None and not re.fullmatch(r"[\x01-\x09\x1c-!#-/:-@\[-`{-~]", separator):
        raise ValueError(f"The separator must be one sign, or tab or space, and not {quote(separator)}.")
    choices = dataclasses.replace(choices, decimal=DECIMALS.get(choices.decimal or ""), separator=separator)
    with closing(Input(path, repeated=whole)) as file:
        format = choices.format or format_of(file, choices, expected)
        # A test file need not be a workbook because the training file is one.
        if choices.sheet is not None and format != "workbook" and expected is None:
            raise ValueError(f"{file.name} is not a workbook, so it has no sheet {quote(choices.sheet)}.")
        is_table = format in _TABLES or (format == "npy" and _is_npy_table(file, choices))
        for data in (_read_table if is_table else _read_arrays)(file, format, expected, choices, whole):
            if expected and data.X.shape[1] != expected.n_features:
                data = _without_unseen_features(data, expected.n_features, file.name)
            yield dataclasses.replace(data, y=_as_integers(data.y))


def _is_npy_table(file: Input, choices: Choices) -> bool:
    """A matrix is a table without a header, unless its labels are in another file."""
    shape, _, dtype, _ = arrays.npy_header(file)
    if dtype.names:
        return len(shape) == 1
    return len(shape) == 2 and not (choices.labelled and arrays.npy_labels(file, choices.label))


def _read_table(
    file: Input, format: str, expected: InputSchema | None, choices: Choices, whole: bool
) -> Iterator[Dataset]:
    # These load Arrow, which the other formats do without.
    from widemargin.io.tables import table
    from widemargin.io.tables.formats import read_grids
    from widemargin.io.tables.header import Hints

    names = [column for column in (choices.label, *choices.columns()) if isinstance(column, str)]
    hints = Hints(choices.header, names, has_text=bool(choices.text))
    if expected:
        schema = expected.schema
        values = [*itertools.chain(*(field.categories for field in schema.features), expected.classes or [])]
        label = schema.fields[schema.labels[0]].name if schema.labels and choices.labelled else ""
        has_text = any(field.role == "text" for field in schema.features)
        names += filter(None, schema.names or [])
        hints = Hints(choices.header, names, set(values) - {""}, label, has_text, every_row=True)
    read = partial(read_grids, file, format, choices, hints)
    if expected is None:
        data = table.read_for_training(read, choices)
        if format == "npy" and choices.label is None and data.y is not None and data.label_name is None:
            data.notes.append(
                "Took the last column for the label. If the labels have a file, pass --label FILE."
            )
        yield data
    else:
        yield from table.read_for_model(read(), expected, choices, whole)


def _read_arrays(
    file: Input, format: str, expected: InputSchema | None, choices: Choices, whole: bool
) -> Iterator[Dataset]:
    label, labelled = None if choices.label is None else str(choices.label), choices.labelled
    named = choices.keep if expected and not choices.categories and not choices.ignore else choices.columns()
    if named or (format == "libsvm" and label is not None):
        raise ValueError(f"{file.name} is not a table, so it has no columns to name.")
    is_of_table = expected and "features" in expected.layout
    roles = {field.role for field in expected.schema.features} if expected and is_of_table else set()
    if roles & {"category", "text"}:
        kind = "categories" if "category" in roles else "text"
        raise ValueError(
            f"{file.name} is not a table, and the model needs one: some of its columns are {kind}."
        )
    if format == "libsvm":
        found = False
        for line, text in [(1, file.read())] if whole else whole_lines(file.pieces(), file.name):
            if line == 1 and _LINE_OF_COUNTS.match(text):
                text = _LINE_OF_COUNTS.sub(b"", text, count=1)
            if re.search(rb"(?m)(^|\r)[ \t]*[^\s#]", text):
                found = True
                yield libsvm_dataset(text, file.name, expected, labelled, first_line=line)
        if not found:
            raise ValueError(f"{file.name} has no rows.")
    elif format == "npz":
        yield arrays.read_npz(file.read(), file.name, label, labelled)
    elif format == "npy":
        yield arrays.read_npy(file, arrays.npy_labels(file, label) if labelled else None)
    else:
        yield arrays.read_images(file.read(), file.path, label, labelled)


def _without_unseen_features(data: Dataset, n_features: int, source: str) -> Dataset:
    """Sparse rows without the features that training never saw."""
    if not sparse.issparse(data.X) or data.X.shape[1] < n_features:
        raise ValueError(
            f"{source} has {counted(data.X.shape[1], 'feature')}, and the model needs {n_features:,}."
        )
    unseen = data.X[:, n_features:]
    if not (rows := len(np.unique(unseen.nonzero()[0]))):
        return dataclasses.replace(data, X=data.X[:, :n_features])
    # Only the columns in use are kept, since an index may be in the billions.
    used, unseen.indices[:] = np.unique(unseen.indices, return_inverse=True)
    unseen.resize((unseen.shape[0], len(used)))
    return dataclasses.replace(data, X=data.X[:, :n_features], notes=[unseen_note(rows)], _unseen=unseen)


def unseen_note(rows: int) -> str:
    return f"Found features that training never saw in {counted(rows, 'row')}."


def _as_integers(y: Any) -> Any:
    """Whole numbers as integers, however they were spelt."""
    if (
        y is not None
        and y.ndim == 1
        and y.dtype.kind in "iuf"
        and (y == y.round()).all()
        and (abs(y) < 2.0**53).all()
    ):
        return y.astype(np.int64)
    return y
