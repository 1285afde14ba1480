"""Permutation importance: how much a score worsens when one column of the data is shuffled."""

from typing import Any

import numpy as np
from scipy import sparse

from widemargin._arrays import Floats, Indices, Matrix, dense
from widemargin.auto.metrics import Metric
from widemargin.auto.new_rows import check_labels, without_name_warnings
from widemargin.auto.scorer import Scorer, classes_of
from widemargin.cli.description import feature_column
from widemargin.cli.report import Report, progress, terminal
from widemargin.io.dataset import Dataset, InputSchema
from widemargin.io.phrases import printable

# The table stops at a screenful of columns.
_SHOWN_COLUMNS = 30


def importance_scorer(
    model: Any, rows: Dataset, source: str, metric: Metric | None, positive: str | None
) -> Scorer:
    """Accuracy would hide the columns that find a rare class, so there the default is balanced accuracy."""
    check_labels(rows, source, classes_of(model), terminal())
    scorer = Scorer.of(model, classes_of(model), rows.y, metric, positive)
    return scorer.using("balanced_accuracy") if metric is None and scorer.focus is not None else scorer


def report_importances(
    report: Report, model: Any, rows: Dataset, scorer: Scorer, repeats: int, seed: int
) -> None:
    """The columns, the most important first. JSON has them all."""
    score, columns, losses = _importances(model, rows.X, rows.y, scorer, repeats, seed)
    layout, metric, means = InputSchema.of(model).layout, scorer.metric, losses.mean(axis=1)
    ranked = [
        {"column": feature_column(layout, columns[i]), "importance": means[i], "std": losses[i].std()}
        for i in np.argsort(-means, kind="stable")
    ]
    table = [["Column", "Importance", "Standard deviation"]]
    for entry in ranked[:_SHOWN_COLUMNS]:
        table.append(
            [printable(str(entry["column"])), *map(metric.number, (entry["importance"], entry["std"]))]
        )
    text = f"by how much the {metric.text(score)} worsens when the column is shuffled"
    text += f"; the first {_SHOWN_COLUMNS} of {len(ranked):,}" * (len(ranked) > _SHOWN_COLUMNS)
    report.add("Importance", text, scoring=metric.name, score=score)
    report.add_table(table, importances=ranked)


@without_name_warnings()
def _importances(
    model: Any, X: Matrix, y: Any, scorer: Scorer, repeats: int, seed: int
) -> tuple[float, list[int], Floats]:
    """The model's score, the columns in use, and what it loses for each (down) in each shuffle (across).

    ``X`` is as the file has it, so all the features of a column of categories move together. Only the rows
    that a shuffle changes are predicted again, which in sparse data are few.
    """
    usual, rng = scorer.response(model, X), np.random.default_rng(seed)
    if np.isnan(baseline := scorer.gain(y, usual)):
        raise ValueError(f"{scorer.metric.title} is undefined on these rows. They need two classes.")
    columns = np.unique(X.indices).tolist() if sparse.issparse(X) else list(range(X.shape[1]))
    losses = np.zeros((len(columns), repeats))
    with progress("Shuffling") as advance:
        for place, j in enumerate(columns):
            column = np.ravel(dense(X[:, [j]]))
            for repeat in range(repeats):
                shuffled, response = rng.permutation(column), usual.copy()
                if len(changed := np.flatnonzero(shuffled != column)):
                    response[changed] = scorer.response(model, _with_column(X[changed], j, shuffled[changed]))
                    losses[place, repeat] = baseline - scorer.gain(y, response)
                advance((place * repeats + repeat + 1) / losses.size)
    return scorer.metric.sign * baseline, columns, losses


def _with_column(rows: Matrix, j: int, values: Any) -> Matrix:
    """``rows``, which may be overwritten, with ``values`` as column ``j``."""
    if not sparse.issparse(rows):
        rows[:, j] = values
        return rows
    rows.data[rows.indices == j] = 0
    starts: Indices = np.arange(len(values) + 1)
    return rows + sparse.csr_array((values, np.full(len(values), j), starts), rows.shape)
