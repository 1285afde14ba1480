"""Who computes kernel values. Private."""

from typing import TYPE_CHECKING, Any

from widemargin._arrays import Matrix
from widemargin.engines.array.values import FunctionValues, count
from widemargin.native import resources

if TYPE_CHECKING:
    from widemargin.engines.base import Engine

# Small problems are fitted in float64, which is more accurate and costs them little time.
FEWEST_FOR_FLOAT32 = 600


def make_engine(
    X: Matrix,
    kernel: Any,
    *,
    cache_size: float | str = "auto",
    n_jobs: int | None = None,
    tol: float = 0.0,
    may_shift: bool = False,
    keep_dots: bool = False,
    device: str = "cpu",
) -> "Engine":
    """The engine for these points and this kernel: a `Kernel`, a function, or ``"precomputed"``.

    Points that have been dealt out to a cluster stay there. They, and ``device="cuda"``, need a `Kernel`.

    Parameters
    ----------
    tol
        The accuracy wanted of sums of kernel values. Above zero, it allows float32 where that may be enough.
    may_shift
        All coefficients will sum to zero, so a linear kernel may move its `Engine.origin` into the data.
    keep_dots
        The kernel's gamma will change, so the cache should hold dot products.
    """
    # Engines load when they are wanted, so that LIBSVM's and LIBLINEAR's programs start quickly.
    from widemargin.engines.cpu.engine import NativeEngine
    from widemargin.engines.remote import RemotePoints
    from widemargin.kernels.functions import Kernel

    if device == "cuda":
        from widemargin.engines.cuda.engine import CudaEngine

        return CudaEngine(X, kernel, cache_size, tol, may_shift)
    if isinstance(X, RemotePoints):
        from widemargin.engines.dask.cluster import ShardedPoints
        from widemargin.engines.dask.engine import ShardedEngine

        assert isinstance(X, ShardedPoints)
        return ShardedEngine(X, kernel, cache_size, n_jobs, tol, may_shift)
    # A precomputed matrix needs room only for its working sets.
    bytes_a_value = 256.0 if callable(kernel) else 64.0
    memory = resources.cache_bytes(cache_size, most_useful=bytes_a_value * count(X) ** 2)
    if isinstance(kernel, Kernel):
        return NativeEngine(X, kernel, memory, n_jobs, tol, may_shift, keep_dots)

    from widemargin.engines.array.engine import ArrayEngine
    from widemargin.engines.cpu.given_values import FunctionEngine, MatrixEngine
    from widemargin.engines.strategy import GRAM_MEMORY_SHARE

    if not callable(kernel):
        return MatrixEngine(X, memory, n_jobs, tol)
    values = FunctionValues(X, kernel)
    if values.matrix_fits((1 - GRAM_MEMORY_SHARE) * memory):
        return FunctionEngine(values, memory, n_jobs)
    return ArrayEngine(values, memory)
