"""What ``widemargin explain`` computes, prints and writes."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.base import is_classifier, is_regressor

from widemargin._arrays import Indices, Matrix, pieces
from widemargin.auto.new_rows import without_name_warnings
from widemargin.cli.description import feature_column
from widemargin.cli.report import Report, progress
from widemargin.explanations.explanation import Explanation, explain
from widemargin.io.dataset import InputSchema
from widemargin.io.phrases import cell_text, counted, label_texts, listing, printable, quote
from widemargin.io.streams import atomic_write
from widemargin.io.tables.output import write_delimited, write_parquet

# The table stops at a screenful of columns, and cuts a cell of free text to leave room for the numbers.
_SHOWN_COLUMNS, _LONGEST_CELL = 20, 40
# The progress bar moves about this many times, but each call has a fixed cost, and so takes this many rows.
_STEPS, _FEWEST_ROWS_AT_ONCE = 50, 64


@dataclass(frozen=True)
class Explained:
    """Some ``rows`` of a file, each with one score. ``classes`` says whose, if the model has several."""

    model: Any
    rows: Indices
    explanation: Explanation
    classes: list[str]

    @staticmethod
    @without_name_warnings()
    def of(
        model: Any, schema: InputSchema, X: Matrix, rows: Indices, background: Matrix, chosen: Any, seed: int
    ) -> "Explained":
        """``chosen`` is the class to explain, or None for each row's predicted one."""
        parts, classes = [], list[str]()
        with progress("Explaining") as advance:
            for run in pieces(len(rows), max(len(rows) // _STEPS, _FEWEST_ROWS_AT_ONCE)):
                part, wanted = explain(model, some := X[rows[run]], background, random_state=seed), chosen
                if known := schema.layout.get("label_set"):
                    part = replace(part, output_names=label_texts(known).tolist())
                if part.output_names and chosen is None:
                    wanted = label_texts(model.predict(some))
                    if wanted.ndim > 1 or wanted[0] not in part.output_names:
                        raise ValueError(f"Choose a score with --class: {listing(part.output_names)}.")
                parts.append(part.select(wanted))
                classes += [] if wanted is None else np.broadcast_to(wanted, some.shape[0]).tolist()
                advance(run.stop / len(rows))
        arrays = [name for name, value in vars(parts[0]).items() if isinstance(value, np.ndarray)]
        whole: Any = {name: np.concatenate([getattr(part, name) for part in parts]) for name in arrays}
        if len(rows) == 1 and "features" in schema.layout:
            whole["data"] = _with_dates(whole["data"], schema)
        names = [str(feature_column(schema.layout, j)) for j in range(schema.n_features)]
        names += [f"unseen {j + 1}" for j in range(X.shape[1] - len(names))]
        return Explained(model, rows, replace(parts[0], feature_names=names, **whole), classes)

    @property
    def subject(self) -> str:
        """What the score is."""
        if is_regressor(self.model):
            return "prediction" + "".join(f" of target {name}" for name in self.classes[:1])
        if not is_classifier(self.model):
            return "score for being normal"
        names = set(self.classes or label_texts(self.model.classes_)[1:].tolist())
        return f"score for {quote(*names) if len(names) == 1 else 'the predicted class'}"

    def report_summary(self, report: Report) -> None:
        """The columns, by the mean size of their values."""
        found = self.explanation
        report.add(
            "Explained", f"the {self.subject} of {counted(len(self.rows), 'row')}", rows=len(self.rows)
        )
        self._report_method(report)
        sizes = {"mean_size": abs(found.values).mean(axis=0)}
        sizes |= {"lowest": found.values.min(axis=0), "highest": found.values.max(axis=0)}
        self._report_columns(report, sizes["mean_size"], sizes)

    def report_row(self, report: Report) -> None:
        """The one row's cells, and the training rows that weigh most."""
        found, row = self.explanation, self.rows[0] + 1
        score, base = found.scores[0], found.base_values[0]
        text = f"the {self.subject} is {score:.6g}, and the background's mean is {base:.6g}"
        report.add(
            f"Row {row:,}", text, row=row, score=score, base_value=base, output=next(iter(self.classes), None)
        )
        self._report_method(report)
        if found.training_rows is not None and found.influences is not None:
            rows, influences = found.training_rows[0] + 1, found.influences[0]
            text = ", ".join(f"{row} ({each:+.3g})" for row, each in zip(rows, influences, strict=True))
            report.add("Training rows", text, training_rows=rows, influences=influences)
        self._report_columns(report, abs(found.values[0]), {"cell": found.data[0], "value": found.values[0]})

    def _report_method(self, report: Report) -> None:
        method, error = self.explanation.method, self.explanation.errors.max()
        texts = {"exact": "exact", "mixture": f"within about {error:.1g}"}
        text = texts.get(method, f"sampled, with a standard error of up to {error:.2g}")
        report.add("Shapley values", text, method=method, largest_error=error)

    def _report_columns(self, report: Report, sizes: Any, figures: dict[str, Any]) -> None:
        """The largest first. JSON has them all."""
        names, order = self.explanation.feature_names, np.argsort(-sizes, kind="stable")
        ranked = [{"column": names[j]} | {key: each[j] for key, each in figures.items()} for j in order]
        table = [[key.replace("_", " ").capitalize() for key in ranked[0]]]
        for entry in ranked[:_SHOWN_COLUMNS]:
            table.append([_text(key, value) for key, value in entry.items()])
        if len(ranked) > _SHOWN_COLUMNS:
            table.append([f"and {len(ranked) - _SHOWN_COLUMNS:,} more", *[""] * len(figures)])
        report.add_table(table, 1 + ("cell" in figures), columns=ranked)

    def write(self, path: str) -> None:
        """A line for each row, on which the base value and the columns' values sum to the score."""
        found = self.explanation
        own: Any = {"row": self.rows + 1} | ({"class": self.classes} if self.classes else {})
        own |= {"score": found.scores, "base_value": found.base_values}
        names = found.feature_names
        for name in reversed(own):
            while name in names:
                name = f"explained_{name}"
            names = [name, *names]
        columns = [*own.values(), *found.values.T]
        with atomic_write(path) as file:
            if path.lower().endswith(".parquet"):
                return write_parquet(file, names, [columns])
            texts = [[*map(str, np.asarray(column).tolist())] for column in columns]
            write_delimited(file, names, [texts], "\t" if path.lower().endswith(".tsv") else ",")


def _text(key: str, value: Any) -> str:
    if key == "cell":
        return cell_text(value)[:_LONGEST_CELL]
    return printable(value) if key == "column" else f"{value:{'' if key == 'mean_size' else '+'}.4g}"


def _with_dates(cells: Any, schema: InputSchema) -> Any:
    """One row, with dates in place of their days since 1970."""
    cells = cells.astype(object)
    for j, field in enumerate(schema.schema.features):
        if field.role == "date" and np.isfinite(cells[0, j]):
            cells[0, j] = np.datetime_as_string(np.datetime64(round(86_400 * cells[0, j]), "s"), "auto")
    return cells
