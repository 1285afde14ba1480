"""What turns the columns of a data file into points. It is the first step of a trained pipeline."""

from sklearn.base import BaseEstimator, TransformerMixin


class Preprocessor(TransformerMixin, BaseEstimator):
    """Fills empty cells, encodes categories and scales numbers.

    ``widemargin train`` saves ``Pipeline([("prepare", Preprocessor()), ("learn", estimator)])``.

    Attributes
    ----------
    categories_ : list
        For each input column, ``None`` (numbers) or the list of its categories, each of which becomes a 0/1 feature.
    fill_, center_, scale_ : ndarray of shape (n_features_in_,)
        A number ``x`` becomes ``(x - center_) / scale_``, after ``fill_`` has replaced NaN.
    """
