"""``device`` and ``distributed``: where a kernel SVM's work is done, and input from CuPy or Dask."""

import warnings
from collections.abc import Callable
from copy import copy
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils.validation import validate_data

from widemargin._arrays import Matrix, is_frame
from widemargin.engines.array.values import take
from widemargin.engines.cuda.device import DevicePoints, NoDeviceError, current_device
from widemargin.engines.dask.cluster import ShardedPoints, current_client
from widemargin.engines.remote import is_cupy, is_dask, on_host
from widemargin.estimators.inputs import checked_points
from widemargin.estimators.kernel_arguments import checked_kernel_input, is_function, keeps_bytes


def _has_formula(kernel: Any) -> bool:
    return not is_function(kernel) and kernel != "precomputed"


def training_points(estimator: Any, X: Any) -> Matrix:
    """``X``, checked, and where the estimator's engine wants it."""
    cuda, kernel = estimator.device == "cuda", estimator.kernel
    if not cuda and not estimator.distributed:
        return checked_kernel_input(estimator, on_host(X), kernel, reset=True)
    if cuda and estimator.distributed:
        raise ValueError('device="cuda" and distributed=True cannot be combined. Choose one.')
    if not _has_formula(kernel):
        asked = 'device="cuda"' if cuda else "distributed=True"
        given = "a function" if callable(kernel) else "precomputed"
        raise ValueError(
            f"{asked} computes kernel values itself, so the kernel cannot be {given}. Use a kernel's "
            "name, or an object from widemargin.kernels."
        )
    if cuda:
        current_device()
        return _device_points(estimator, X, reset=True)
    current_client()
    if not is_dask(X):
        return ShardedPoints(checked_kernel_input(estimator, on_host(X), kernel, reset=True))
    X = _row_blocks(estimator, X, reset=True)
    X = X.compute_chunk_sizes() if np.isnan(X.shape[0]) else X
    if 0 in X.shape:
        raise ValueError(f"X has shape {X.shape}, but at least one sample and one feature are required.")
    dtype = _float_type(X.dtype, kernel)
    return ShardedPoints(X.map_blocks(_checked_block, dtype, meta=np.empty((0, 0), dtype)))


def query_points(estimator: Any, X: Any) -> tuple[Matrix, str]:
    """``X``, checked, and the device to score it on. A model works without a GPU, but says so."""
    if estimator.device == "cuda" and _has_formula(estimator.kernel_):
        try:
            current_device()
        except NoDeviceError as error:
            warnings.warn(f"Predicting on the CPU. {error}", UserWarning, stacklevel=4)
        else:
            return _device_points(estimator, X, reset=False), "cuda"
    return checked_kernel_input(estimator, on_host(X), estimator.kernel_, reset=False), "cpu"


def _float_type(given: Any, kernel: Any) -> Any:
    """Of points on a GPU or a cluster. Float32 holds bytes exactly."""
    is_byte = given in (np.bool_, np.uint8) and keeps_bytes(kernel)
    return np.float32 if given == np.float32 or is_byte else np.float64


def _device_points(estimator: Any, X: Any, *, reset: bool) -> Matrix:
    """A valid dense CuPy array stays put. Other input is checked on the host, which words the errors."""
    kernel = estimator.kernel if reset else estimator.kernel_
    if is_cupy(X) and X.ndim == 2 and X.size and X.dtype.kind in "fiub":
        X = X.astype(_float_type(X.dtype, kernel), copy=False)
        if bool(current_device().xp.isfinite(X).all()):
            validate_data(estimator, np.empty((1, X.shape[1])), skip_check_array=True, reset=reset)
            return DevicePoints(X)
    return checked_kernel_input(estimator, on_host(X), kernel, reset=reset)


def _row_blocks(estimator: Any, X: Any, *, reset: bool) -> Any:
    """A new Dask array whose blocks are whole rows. Its columns are recorded, or else checked."""
    if X.ndim != 2:
        raise ValueError(
            f"Expected 2D array, got a Dask array of {X.ndim} dimensions. Reshape it to one row a point."
        )
    if is_frame(X):
        import pandas

        like, X = pandas.DataFrame(np.zeros((1, len(X.columns))), columns=X.columns), X.to_dask_array()
    else:
        X = X.copy().compute_chunk_sizes() if np.isnan(X.shape[1]) else X.copy()
        like = sparse.csr_array((1, X.shape[1]))
    validate_data(estimator, like, skip_check_array=True, reset=reset)
    return X if X.numblocks[1] == 1 else X.rechunk({1: -1})


def _checked_block(block: Any, dtype: Any) -> Matrix:
    if not block.shape[0]:
        return block
    return checked_points(BaseEstimator(), on_host(block), reset=True).astype(dtype, copy=False)


def blockwise(estimator: Any, X: Any, function: Callable[[Any, Any], Any]) -> Any:
    """A Dask array of ``function(model, block)`` over the rows of ``X``. Nothing of ``X`` is computed yet."""
    from dask.delayed import delayed

    X, model = _row_blocks(estimator, X, reset=False), copy(estimator)
    vars(model).pop("feature_names_in_", None)
    # One row on the CPU gives the result's type and width.
    trial = copy(model).set_params(device="cpu")
    row: Matrix = sparse.csr_array((1, X.shape[1]))
    if not _has_formula(model.kernel_):
        row = take(model.support_vectors_, slice(1)) if callable(model.kernel_) else row.toarray()
    empty = function(trial, row)[:0]
    shape = {"chunks": (X.chunks[0], *empty.shape[1:]), "drop_axis": [1] * (empty.ndim == 1)}
    shipped = delayed(model, traverse=False, pure=False)
    return X.map_blocks(_on_block, shipped, function, empty.shape, empty.dtype, meta=empty, **shape)


def _on_block(block: Any, model: Any, function: Callable[[Any, Any], Any], *empty: Any) -> Any:
    return function(model, block) if block.shape[0] else np.empty(*empty)
