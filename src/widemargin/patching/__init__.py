"""This package's classes in the place of those of `sklearn.svm`."""

import sys
from importlib import import_module
from typing import Any

import widemargin
from widemargin._lazy_names import lazy_names

_CLASSES = ("SVC", "SVR", "LinearSVC", "LinearSVR", "NuSVC", "NuSVR", "OneClassSVM")
_NAMES = (*_CLASSES, "l1_min_c")
# Pickles and model files name the patched classes as members of this module.
__getattr__ = lazy_names(__name__, dict.fromkeys(_CLASSES, "estimators"))
# What the patch has taken out of sklearn.svm. It is empty without a patch.
_originals: dict[str, Any] = {}


def patch_sklearn() -> None:
    """Make `sklearn.svm` give this package's estimators and ``l1_min_c``, in this process.

    They are subclasses that give scikit-learn's results where this package's defaults would give others.
    Call it first: a name that has already been imported from `sklearn.svm` is still scikit-learn's.
    A second call does nothing.

    Notes
    -----
    The subclasses are in ``widemargin.patching``, and they pickle, save and export like the other estimators,
    also to worker processes. They get scikit-learn's results to within the solver's tolerance, by following
    it in these points:

    - Sample weights count neither in ``gamma="scale"`` nor in the ``class_weight="balanced"`` of `SVC`. In
      `LinearSVC`, a class of weight zero stays among the rest.
    - Probabilities are Platt's sigmoids on the folds that ``random_state`` gives in scikit-learn, with
      LIBSVM's coupling, and ``predict`` votes. ``calibration="weighted"``, ``multi_class`` or ``max_time``
      brings back this package's own method.
    - The ``offset_`` of `OneClassSVM` is the mean score of the boundary rows, so about half of them are
      outliers, and rounding picks which.
    - A kernel function that goes wrong on blocks of rows gets all the training rows, which the model keeps as
      ``training_rows_``.
    - Each fit draws one number from NumPy's global generator, as scikit-learn's does, so a script's later
      random numbers are the same.
    - A linear ``coef_`` is always dense.

    ``widemargin run`` applies the same patch. It also reaches any Python that the script starts, such as
    joblib's workers, by adding a folder with a ``sitecustomize`` module to ``PYTHONPATH``.

    Examples
    --------
    >>> patch_sklearn()
    >>> from sklearn.svm import SVC
    >>> SVC
    <class 'widemargin.patching.SVC'>
    >>> unpatch_sklearn()
    """
    members = vars(import_module("sklearn.svm"))
    if not _originals:
        _originals.update({name: members.pop(name) for name in _NAMES})
        # Ours are looked up on use. Under `widemargin run` this call may come in the middle of their import.
        members.update(__getattr__=_replacement, __dir__=lambda: [*members, *_NAMES])


def unpatch_sklearn() -> None:
    """Undo `patch_sklearn`. Names that you have imported since, and models, stay this package's."""
    if not _originals:
        return
    members = vars(sys.modules["sklearn.svm"])
    del members["__getattr__"], members["__dir__"]
    members.update(_originals)
    restore_names_in("sklearn")
    _originals.clear()


def restore_names_in(package: str) -> None:
    """Give scikit-learn's classes back to a package's modules that imported ours under the patch."""
    for module in [module for name, module in list(sys.modules.items()) if name.startswith(f"{package}.")]:
        for name, original in _originals.items():
            if getattr(vars(module).get(name), "__module__", "").startswith("widemargin"):
                setattr(module, name, original)


def _replacement(name: str) -> Any:
    if name not in _NAMES:
        raise AttributeError(f"module 'sklearn.svm' has no attribute {name!r}")
    return __getattr__(name) if name in _CLASSES else getattr(widemargin, name)
