"""Whether the small fitted arrays in a model file agree with one another.

The estimators check their matrices of vectors and coefficients themselves, before they predict.
"""

from typing import Any

import numpy as np

_LABELS = "biufUSOTMm"


def check_fitted_arrays(name: str, fitted: dict[str, Any]) -> None:
    """Raise `ValueError` unless the attributes of the widemargin estimator ``name`` can be used."""

    def require(attribute: str, kinds: str, *lengths: int) -> None:
        if attribute not in fitted:
            return
        value = np.asarray(fitted[attribute])
        if value.dtype.kind not in kinds or value.ndim != 1 or (lengths and len(value) not in lengths):
            raise ValueError(
                f"its {name}.{attribute} has the type {value.dtype} and the shape {value.shape}."
            )

    require("classes_", _LABELS)
    require("n_support_", "iu")
    if "classes_" in fitted:
        k = len(fitted["classes_"])
        require("class_count_", "iuf", k)
        require("class_bias_", "iuf", k)
        require("probA_", "iuf", 0, k if fitted.get("multilabel_") else k * (k - 1) // 2)
        require("probB_", "iuf", len(fitted.get("probA_", ())))
        require("label_order_", _LABELS, k)
        if "label_order_" in fitted and set(fitted["label_order_"]) != set(fitted["classes_"]):
            raise ValueError(f"its {name}.label_order_ is not an order of its classes.")
    if np.asarray(offset := fitted.get("offset_", 0)).dtype.kind not in "iuf" or np.size(offset) != 1:
        raise ValueError(f"its {name}.offset_ is not a number.")
    for attribute in ("fill_", "center_", "scale_"):
        if fitted.get(attribute) is not None:
            require(attribute, "iuf", fitted["n_features_in_"])
