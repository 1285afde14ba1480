"""Cross-validation, permutation tests and the choice of columns, with the work shared among the fits."""

from typing import TYPE_CHECKING

from widemargin._lazy_names import lazy_names

if TYPE_CHECKING:
    from widemargin.model_selection.elimination import RFE as RFE
    from widemargin.model_selection.elimination import RFECV as RFECV
    from widemargin.model_selection.validation import cross_val_predict as cross_val_predict
    from widemargin.model_selection.validation import cross_val_score as cross_val_score
    from widemargin.model_selection.validation import permutation_test_score as permutation_test_score
    from widemargin.model_selection.validation import score_subsets as score_subsets

_HOMES = {
    "RFE": "elimination",
    "RFECV": "elimination",
    "cross_val_predict": "validation",
    "cross_val_score": "validation",
    "permutation_test_score": "validation",
    "score_subsets": "validation",
}
__all__ = list(_HOMES)
__getattr__ = lazy_names(__name__, _HOMES)
