"""This package's classes and functions in the place of scikit-learn's."""

import sys
from functools import partial
from importlib import import_module
from typing import Any

from widemargin._lazy_names import lazy_names
from widemargin._unpatched import originals

_CLASSES = ("SVC", "SVR", "LinearSVC", "LinearSVR", "NuSVC", "NuSVR", "OneClassSVM")
_FUNCTIONS = ("cross_val_score", "cross_val_predict", "permutation_test_score")
# For each module that is patched, the module of each replacement.
_HOMES = {
    "sklearn.svm": dict.fromkeys(_CLASSES, __name__) | {"l1_min_c": "widemargin"},
    "sklearn.model_selection": dict.fromkeys(_FUNCTIONS, "widemargin.model_selection"),
}
# Pickles and model files name the patched classes as members of this module.
__getattr__ = lazy_names(__name__, dict.fromkeys(_CLASSES, "estimators"))


def patch_sklearn() -> None:
    """Make `sklearn.svm` give this package's estimators and ``l1_min_c``, in this process.

    They are subclasses that give scikit-learn's results where this package's defaults would give others.
    `sklearn.model_selection` then gives this package's ``cross_val_score``, ``cross_val_predict`` and
    ``permutation_test_score``. Call it first: a name that has already been imported is still scikit-learn's.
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
    for module in _HOMES:
        patch_module(module)


def patch_module(module: str) -> None:
    members = vars(import_module(module))
    if module not in originals:
        names = [name for name in (*_HOMES[module], "__getattr__") if name in members]
        originals[module] = {name: members.pop(name) for name in names}
        # Ours are looked up on use. Under `widemargin run` this call may come in the middle of their import.
        members.update(__getattr__=partial(_replacement, module), __dir__=lambda: [*members, *_HOMES[module]])


def unpatch_sklearn() -> None:
    """Undo `patch_sklearn`. Names that you have imported since, and models, stay this package's."""
    for module, own in originals.items():
        members = vars(sys.modules[module])
        del members["__getattr__"], members["__dir__"]
        members.update(own)
    restore_names_in("sklearn")
    originals.clear()


def restore_names_in(package: str) -> None:
    """Give scikit-learn's own back to a package's modules that imported ours under the patch."""
    theirs = {name: original for own in originals.values() for name, original in own.items()}
    for module in [module for name, module in list(sys.modules.items()) if name.startswith(f"{package}.")]:
        for name, original in theirs.items():
            if getattr(vars(module).get(name), "__module__", "").startswith("widemargin"):
                setattr(module, name, original)


def _replacement(module: str, name: str) -> Any:
    if name in _HOMES[module]:
        return getattr(import_module(_HOMES[module][name]), name)
    if "__getattr__" in originals[module]:
        return originals[module]["__getattr__"](name)
    raise AttributeError(f"module {module!r} has no attribute {name!r}")
