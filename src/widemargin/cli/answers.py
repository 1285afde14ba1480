"""The table that ``widemargin predict`` writes: copied columns, the prediction, and how sure it is."""

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import is_classifier, is_outlier_detector

from widemargin.auto.new_rows import without_name_warnings
from widemargin.estimators.pipelines import automatic_of, fitted_steps_of
from widemargin.io.dataset import Dataset, InputSchema
from widemargin.io.phrases import label_texts


@dataclass(frozen=True)
class Answers:
    """The columns that were asked of ``model``. With ``as_text`` its own are lists of strings."""

    model: Any
    probability: bool
    scores: bool
    coverage: float | None
    as_text: bool

    def columns(self, model: Any, rows: Dataset) -> list[Any]:
        """``model`` is the same model, widened for any features of ``rows`` that training never saw."""
        with without_name_warnings():
            columns = [*(column for _, column in rows._kept), self._labels(model.predict(rows.X))]
            if self.probability:
                columns += self._numbers(model.predict_proba(rows.X), "{:.6g}")
            if self.coverage:
                # The errors of the training rows say nothing of features that they lacked.
                X = rows.X if model is self.model else rows.X[:, : self.model.n_features_in_]
                columns += self._numbers(self._covering(X), "{!r}")
            if self.scores:
                columns += self._numbers(model.decision_function(rows.X), "{!r}")
        return columns

    def names(self, rows: Dataset, width: int) -> list[str]:
        """The header of the ``width`` columns. No two names are the same."""
        names = [name for name, _ in rows._kept]
        layout, label = InputSchema.of(self.model).layout, "label"
        # With probabilities alone the first column is called "label", as the manual says.
        is_named = (names or self.scores or self.coverage or not self.as_text) and not is_outlier_detector(
            self.model
        )
        if is_named and layout.get("names") and layout["label"] is not None:
            label = layout["names"][layout["label"]] or label
        known = self.model.classes_ if is_classifier(self.model) else []
        classes = label_texts(layout.get("label_set") or known).tolist()
        own = [label, *classes * self.probability]
        if self.coverage:
            own += [f"set_{name}" for name in classes] or ["low", "high"]
        if self.scores:
            own += self._score_names(classes, width - len(names) - len(own))
        for name in own:
            while name in names and is_named:
                name = f"predicted_{name}"
            names.append(name)
        return names

    def _covering(self, X: Any) -> Any:
        """Each row's interval, or a 0 or 1 for each class."""
        automatic = automatic_of(self.model)
        for step in fitted_steps_of(self.model)[: -len(automatic.pipeline_)]:
            X = step.transform(X)
        if is_classifier(automatic):
            return automatic.predict_set(X, self.coverage).astype(np.int8)
        return automatic.predict_interval(X, self.coverage)

    def _score_names(self, classes: list[str], count: int) -> list[str]:
        if count == 1:
            return ["score"]
        if fitted_steps_of(self.model)[-1].get_params().get("decision_function_shape") == "ovo":
            pairs = [f"score_{a}_vs_{b}" for a, b in itertools.combinations(classes, 2)]
            if len(pairs) == count:
                return pairs
        return [f"score_{name}" for name in (classes if len(classes) == count else range(count))]

    def _labels(self, predicted: Any) -> Any:
        if predicted.ndim == 1:
            return label_texts(predicted).tolist() if self.as_text else predicted
        # Several labels, or several targets, to a row.
        if known := InputSchema.of(self.model).layout.get("label_set"):
            return [",".join(map(str, itertools.compress(known, row))) for row in predicted.tolist()]
        return [",".join(row) for row in label_texts(predicted).reshape(predicted.shape).tolist()]

    def _numbers(self, values: Any, form: str) -> list[Any]:
        columns = np.ascontiguousarray(values.reshape(len(values), -1).T)
        return [list(map(form.format, column)) for column in columns.tolist()] if self.as_text else [*columns]
