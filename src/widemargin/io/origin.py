"""What an estimator remembers of the LIBSVM or LIBLINEAR file that it was loaded from, beside its `Model`."""

from typing import Any, NamedTuple

import numpy as np

from widemargin._arrays import Floats, Indices


class Origin(NamedTuple):
    """Every field is None or empty for any other estimator, and once a loaded one has been fitted anew."""

    first_index: int | None  # the file's index for the first column
    class_order: Indices | None  # the positions in ``classes_`` of the classes, as the file lists them
    solver_type: str | None  # LIBLINEAR's
    noise_scale: Floats  # of a LIBSVM regression's Laplace distribution
    density_marks: Floats  # of a LIBSVM one-class model's probabilities
    from_sklearn: bool  # there was no file: the model came from the LIBSVM inside scikit-learn


def origin_of(estimator: Any) -> Origin:
    kept = vars(estimator)
    return Origin(
        kept.get("first_index_"),
        np.searchsorted(kept["classes_"], kept["label_order_"]) if "label_order_" in kept else None,
        kept.get("solver_type_"),
        np.asarray(() if "classes_" in kept else kept.get("probA_", ()), np.float64),
        np.asarray(kept.get("density_marks_", ()), np.float64),
        "origin_" in kept,
    )
