"""Fast support vector machines with a certificate of optimality.

Each estimator is a scikit-learn estimator, and its own docstring gives its parameters and the problem that it
solves. What follows holds for all the kernel SVMs. `LinearSVC` says how the linear learners differ.

**Memory.** ``cache_size`` bounds the kernel values and packed rows that a fit keeps, over all threads and in
every phase.

- A fit is always allowed one working set of about 2 MB, 2 MB of packed rows, 64 packed rows for each thread
  (512 of very sparse data), and 5 MB while it chooses a layout. Buffers are rounded up to 2 MB pages. A badly
  conditioned problem may briefly take 100 MB more.
- ``"auto"`` is a quarter of the free memory, up to 4,096 MB. The worker processes of a parallel search share
  half of the free memory. A number above 80% of the free memory is cut to that.
- The free memory is the least of three amounts: the machine's, what any control group above the process has
  left under ``memory.max`` or ``memory.high`` (where shared memory counts as used), and three quarters of
  what ``ulimit -v`` and ``ulimit -d`` leave. Under a ``ulimit``, fewer threads may run.
- On Linux, up to 128 MB of freed buffers stay mapped for the next fit, and the system takes them back when it
  needs them. None are kept under a ``ulimit``.
- Dense input whose values are all 0 or 1 also takes one bit for each value, outside ``cache_size``.
- A model holds its support vectors in float32 if the data was float32. Predictions pack them once more, with
  one pack for up to 8 rows and another for batches.
- With ``k`` classes, ``dual_coef_`` takes ``8k`` bytes for each support vector, or 12 bytes for each nonzero
  if over half of it is zero. One against one has ``k(k − 1)/2`` problems, and Crammer and Singer's problem
  takes about ``48k`` bytes for each row. Lists of labels take a byte for each row and label.

**A time limit.** A fit with ``max_time`` returns the best model that it can, in these ways.

- A long exact fit first fits growing samples, each for up to a fifth of the time. If it is then stopped, each
  unfinished problem gets its own model or the last sample's, whichever has the smaller loss on other rows. A
  sample's model has an infinite gap. With ``verbose=True``, the samples' times also give the progress bar its
  estimate of the time left.
- If no sample ended in time, a pair of classes that was never started votes for the class whose mean is
  nearer. If there are too many pairs even for that, it votes for the heavier class.
- Where 20 or more classes have a function each, the whole model is the most accurate of the stopped one, the
  sample's, and that of the class means.
- With ``probability=True``, four fifths of the rows are fitted first. If the fit of all the rows is then
  stopped far from its optimum, that first model is kept, and the other fifth gives its probabilities.

Some steps are never cut short: reading and checking the input, laying out the model (a second for seven
million pairs), saving it, a round of Crammer and Singer's problem, one call to a cluster, and one call to a
kernel function.

**Precision.** Coefficients and gradients are float64. In problems of more than some hundreds of rows, kernel
values are float32 for as long as an estimate of their error stays under ``tol``. Otherwise they are float64,
and a fit may change over midway. The type of the input plays no part in that choice. Large models predict in
float32 where the error is under ``tol``, and never more than about ``1e-3``. Under a polynomial or sigmoid
kernel, rows that are much longer than the support vectors are scored in float64, as are all rows on a GPU.

**Changing a fitted model.** Every learner predicts from its public attributes, so a change to one counts from
the next prediction, whether you assign it or make it in place. ``partial_fit`` goes on from the changed
model.

- Another dtype or order, a list or a sparse matrix is converted for prediction. A wrong shape, or NaN in
  ``dual_coef_`` or ``support_vectors_``, raises a ``ValueError`` that names the attribute.
- The ``coef_`` of a kernel class is read-only, since it is computed from the other attributes. ``margin_``
  and ``certificate_`` still describe the fit.
- A new ``kernel``, ``gamma``, ``degree`` or ``coef0`` from ``set_params`` waits for the next fit, since
  prediction uses ``kernel_``.
- Reading ``support_vectors_`` or ``dual_coef_`` gives you a copy, which the next prediction compares with the
  model's own. So does every later prediction while you hold the copy, and that takes longer than predicting
  one row.
- A model stores float32 rows as they are, and the ``dual_coef_`` of many classes without its zeros. Reading
  either attribute makes a float64 array, which the next prediction frees unless you hold it or have edited
  it.

**On a GPU.** With ``device="cuda"``, the points, the cached kernel rows and the gradient stay on the device.
cuBLAS computes the dot products, and the rest of a round is a few launches of the package's own code. The
pairs of classes are solved together, with a thread block for each working set. A working set on which that
makes slow progress goes to Newton's method on the CPU.

- ``X`` may be a NumPy array, a SciPy sparse matrix or a CuPy array. A dense CuPy array stays on the device.
  Sparse data stays sparse below 5% nonzeros, and is made dense above that. Results are NumPy arrays.
- ``cache_size`` is megabytes of device memory for kernel values, beside two copies of the data. ``"auto"`` is
  half of what is free on the device and under the limit of CuPy's pool.
- Kernel values are float32 while the solver's estimate of their error allows it, and sums are always float64.
  If TF32 is switched on, float64 is used throughout.

**On a Dask cluster.** With ``distributed=True``, the input may be a Dask array of NumPy or SciPy blocks, a
Dask data frame, or anything that a local fit takes.

- The client holds ``y``, the weights, a few numbers for each variable, recent working sets and the support
  vectors. It never computes a Dask ``X``.
- ``cache_size`` is the megabytes for each worker, and the client gets as many. ``"auto"`` is a quarter of a
  worker's memory limit. ``n_jobs`` is the threads of each worker and of the client. By default a worker uses
  its own count of threads, and the client uses all its cores.
- After ``set_index``, ``merge`` or ``shuffle``, Dask puts a partition's rows in a new order each time that it
  computes them. Pass ``X``, ``y`` and the weights as Dask frames and series, so that ``fit`` and ``score``
  can compute them together. Arrays or pandas objects from separate runs of the shuffle are refused.
- A fit inside a task gives up its worker's thread, so that the tasks that it waits for can run.
- Prediction on Dask input is lazy and goes block by block, whatever ``distributed`` is. Other input is scored
  on the client.
- When a worker is lost, the rows are dealt again to the others, and their gradients are recomputed from the
  client's coefficients. Dask must be able to compute the lost blocks again with the same rows in the same
  order, so scattered or shuffled data ends the fit with an error. With no worker left, the fit waits for
  Dask's ``distributed.comm.timeouts.connect``, and then raises an error.
- Two uses move more than the working set. Crammer and Singer's problem brings every score to the client in
  each round. Where `SVCCV` fits fold by fold, each fold's rows pass through the client.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from widemargin import _old_paths as _old_paths
from widemargin.registry import ESTIMATORS as _ESTIMATORS

if TYPE_CHECKING:
    from widemargin.auto.machines.estimators import AutoSVC as AutoSVC
    from widemargin.auto.machines.estimators import AutoSVR as AutoSVR
    from widemargin.auto.training import train as train
    from widemargin.estimators.compression import Compression as Compression
    from widemargin.estimators.compression import compress as compress
    from widemargin.estimators.kernel.low_rank import LowRankLogistic as LowRankLogistic
    from widemargin.estimators.kernel.low_rank import LowRankSVC as LowRankSVC
    from widemargin.estimators.kernel.low_rank import LowRankSVR as LowRankSVR
    from widemargin.estimators.kernel.one_class import OneClassSVM as OneClassSVM
    from widemargin.estimators.kernel.svc import SVC as SVC
    from widemargin.estimators.kernel.svc import NuSVC as NuSVC
    from widemargin.estimators.kernel.svr import SVR as SVR
    from widemargin.estimators.kernel.svr import NuSVR as NuSVR
    from widemargin.estimators.kernel.svr import QuantileSVR as QuantileSVR
    from widemargin.estimators.linear.l1_path import l1_min_c as l1_min_c
    from widemargin.estimators.linear.latent import LatentSVC as LatentSVC
    from widemargin.estimators.linear.perceptron import Perceptron as Perceptron
    from widemargin.estimators.linear.perceptron import mistake_bound as mistake_bound
    from widemargin.estimators.linear.sgd import SGDSVC as SGDSVC
    from widemargin.estimators.linear.smooth import LeastSquaresClassifier as LeastSquaresClassifier
    from widemargin.estimators.linear.smooth import LeastSquaresRegressor as LeastSquaresRegressor
    from widemargin.estimators.linear.smooth import LogisticClassifier as LogisticClassifier
    from widemargin.estimators.linear.svc import LinearSVC as LinearSVC
    from widemargin.estimators.linear.svr import LinearSVR as LinearSVR
    from widemargin.estimators.search.learners import SVCCV as SVCCV
    from widemargin.estimators.search.learners import SVRCV as SVRCV
    from widemargin.estimators.search.learners import LinearSVCCV as LinearSVCCV
    from widemargin.explanations.explanation import Explanation as Explanation
    from widemargin.explanations.explanation import explain as explain
    from widemargin.io.converted import from_sklearn as from_sklearn
    from widemargin.io.model_file.file import load as load
    from widemargin.io.model_file.file import save as save
    from widemargin.patching import patch_sklearn as patch_sklearn
    from widemargin.patching import unpatch_sklearn as unpatch_sklearn
    from widemargin.problems.certificate import Certificate as Certificate
    from widemargin.problems.certificate import NotSeparableError as NotSeparableError

__version__ = "0.2.0"

# Names load on first use, so that the command line starts without scikit-learn.
_HOMES = {
    "train": "auto.training",
    "l1_min_c": "estimators.linear.l1_path",
    "mistake_bound": "estimators.linear.perceptron",
    "compress": "estimators.compression",
    "Compression": "estimators.compression",
    "explain": "explanations.explanation",
    "Explanation": "explanations.explanation",
    "Certificate": "problems.certificate",
    "NotSeparableError": "problems.certificate",
    "save": "io.model_file.file",
    "load": "io.model_file.file",
    "from_sklearn": "io.converted",
    "patch_sklearn": "patching",
    "unpatch_sklearn": "patching",
}
_MODULES = ("images", "io", "kernels", "model_selection", "plots", "svm")

__all__ = [*(entry.name for entry in _ESTIMATORS), *_HOMES]

# threadpoolctl limits only the libraries that it knows when a limit is entered.
import_module(f"{__name__}.native.thread_limit")


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f"{__name__}.{name}")
    homes = {entry.name: entry.module for entry in _ESTIMATORS}
    homes |= {other: f"{__name__}.{module}" for other, module in _HOMES.items()}
    if name not in homes:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = getattr(import_module(homes[name]), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted([*__all__, *_MODULES, "__version__"])
