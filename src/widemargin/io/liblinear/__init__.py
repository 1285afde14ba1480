"""LIBLINEAR's files, and the work of its programs. Only the classes that `load` gives are public."""

from widemargin._lazy_names import lazy_names

__all__ = ["LinearSVC", "LinearSVR", "LogisticClassifier"]
# The classes load on first use, so that the programs do not wait for scikit-learn.
__getattr__ = lazy_names(__name__, dict.fromkeys(__all__, "estimators"))
