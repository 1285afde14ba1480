"""Chooses from the data how the native core packs and multiplies points.

========  =========================================  ======================================
Layout    For                                        A kernel value costs
========  =========================================  ======================================
dense     most data                                  every feature
sparse    under 35% nonzero, stored dense or sparse  one point's nonzeros
scattered under 2% nonzero, or sparse and very wide  the features that two points share
bits      values of zero and one other               an eighth of one point's nonzeros
========  =========================================  ======================================

The dense and sparse layouts multiply exactly in 8-bit or 16-bit integers, where all values are small
multiples of one step. For labels, wide real points are rounded to such integers. On AMD's processors with
AVX-512, the Gaussian kernel trades a third of its real multiplications for subtractions.

The dense and sparse layouts multiply rows by packed panels of columns, and the scattered one, which suits
text, by an index of the columns. A point is wide from 128 real features up. Dense rows are centred on a
median where the kernel allows it, which saves digits.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from widemargin import native
from widemargin._arrays import Floats, Indices, Matrix, contiguous, index_arrays, sparse
from widemargin.kernels.additive import Additive
from widemargin.kernels.functions import Gaussian, Kernel

# A sparse matrix of up to this many cells costs next to nothing when it is made dense.
_MOST_CELLS_TO_DENSIFY = 1 << 15
# The layout is chosen from a small sample, so that choosing it costs little beside even a tiny fit.
_MOST_SAMPLE_ROWS = 63
# The sample is made dense, so very wide data gets fewer rows.
_MOST_SAMPLE_VALUES = 1 << 17
# Below this share of nonzeros, skipping one point's zeros is quicker than multiplying every feature.
_MOST_DENSITY_FOR_SPARSE = 0.35
# Below this share of nonzeros, it is quicker still to visit only the features that two points share.
_MOST_DENSITY_FOR_SCATTERED = 0.02
# The sparse layout keeps one side's points dense, and wider ones would not stay in the CPU's cache.
_MOST_FEATURES_FOR_SPARSE = 4096
# With more features, a panel of bits outgrows the CPU's second cache, and a sum of bytes could overflow.
_MOST_FEATURES_FOR_BYTES = 1 << 14
# With fewer features than this, the kernel function costs more than the dot product, and no layout helps.
_FEW_FEATURES = 32
# Narrow rows with so few nonzeros take the sparse layout, which keeps their Gaussian values in registers.
_FEW_NONZEROS = 16
# Distances lose their digits far from the origin. Data whose centre's squared norm is this many times its
# variance is therefore centred, even if that makes it dense.
_FAR_CENTRE_RATIO = 16
# With fewer features, rounding them to so many bits saves less than it costs to make up for the errors.
_FEWEST_FEATURES_TO_ROUND = {8: 128, 16: 256}
# With fewer features, the kernel function takes so much of the time that pairing them gains nothing.
_FEWEST_FEATURES_TO_PAIR = 48
# What one feature costs in each sum, in multiplications. The χ² sum is dearest because it divides.
_WORK_PER_FEATURE = {Additive.DOT: 1.0, Additive.INTERSECTION: 1.5, Additive.CHI2: 5.0}
# What it costs in addition to take a feature from a list of nonzeros.
_WORK_PER_LISTED_FEATURE = 1.0
# The sums other than the dot product have more to gain by skipping zeros, and do so below this share.
_MOST_DENSITY_FOR_SPARSE_SUMS = 0.7
# A term with scales of its own also has a function of its own to pay for, which costs this many features.
_WORK_PER_SCALED_TERM = 16


class _Range(NamedTuple):
    """The points that an encoding can hold, measured in steps. A larger norm could overflow a dot product."""

    least_value: int
    greatest_value: int
    greatest_squared_norm: float = 1e9


_RANGES = {"int16": _Range(-32767, 32767), "short_sums": _Range(-181, 181, 32767), "uint8": _Range(0, 255)}


@dataclass(frozen=True, eq=False)
class Layout:
    kind: str
    work: float  # float32 multiplications for a dot product
    centre: Floats | None = None
    step: float = 0.0
    encoding: str = "real"  # of the dense and sparse layouts: see `Encoding` in native/tiles/layout.hpp

    def fits(self, points: Any, threads: int) -> bool:
        """Whether these native points are whole steps, and small enough that no dot product overflows."""
        if not self.step:
            return True
        limits = _Range(0, 1) if self.kind == "bits" else _RANGES[self.encoding]
        return bool(points.on_grid(self.step, *limits, threads))


def dense_if_tiny(X: Matrix) -> Matrix:
    """A tiny sparse matrix takes the dense path, and so gives the dense model to the last bit."""
    return X.toarray() if sparse.issparse(X) and X.shape[0] * X.shape[1] <= _MOST_CELLS_TO_DENSIFY else X


def native_points(X: Matrix) -> Any:
    """``X`` for the native core: in place if the core can read it so, or else converted."""
    if not sparse.issparse(X):
        X = np.asarray(X)
        return native.core().Points(np.ascontiguousarray(X) if X.dtype == np.uint8 else _readable(X))
    X = X.tocsr()
    return native.core().Points(_readable(X.data), *index_arrays(X), X.shape[1])


def _readable(values: NDArray[Any]) -> NDArray[Any]:
    if values.dtype not in (np.float64, np.float32):
        values = values.astype(np.float64, order="C", casting="same_kind")
    return contiguous(values)


def sample_rows(n: int, most: int = _MOST_SAMPLE_ROWS) -> Indices:
    """The few evenly spaced rows from which a layout and a centre are chosen."""
    count = min(n, most, _MOST_SAMPLE_ROWS)
    return np.arange(count) * n // count


def centre_of(sample: NDArray[Any]) -> Floats:
    """A median, since one far row would ruin a mean."""
    return np.asarray(np.sort(sample, axis=0)[len(sample) // 2], dtype=np.float64)


def _sample(X: Matrix) -> Floats:
    rows = X[sample_rows(X.shape[0], max(3, _MOST_SAMPLE_VALUES // X.shape[1]))]
    return np.asarray(rows.toarray() if sparse.issparse(X) else rows, dtype=np.float64)


def _is_far(sample: Floats, centre: Floats | None) -> bool:
    if centre is None:
        return False
    with np.errstate(over="ignore"):
        return bool(centre @ centre > _FAR_CENTRE_RATIO * np.square(sample - centre).sum(axis=1).mean())


def real_layout(X: Matrix, kernel: Kernel, may_shift: bool) -> Layout:
    """The layout for floating-point values, with the cost of this kernel's sums."""
    layout = _dot_layout(X, kernel._may_centre(may_shift))
    if kernel._of_dots:
        return layout
    work = sum(_WORK_PER_FEATURE[kind] for kind in kernel._additives if isinstance(kind, Additive))
    # Scaled features are multiplied in dense panels, whose tiles the kernel's other sums must share.
    scaled = sum(_WORK_PER_SCALED_TERM + np.count_nonzero(dot.scales) for dot in kernel._scaled_dots)
    if scaled:
        return Layout("dense", work * X.shape[1] + float(scaled), layout.centre)
    if layout.kind == "scattered":
        return replace(layout, work=2 * work * layout.work)
    sample = _sample(X)
    nonzeros = np.count_nonzero(sample if layout.centre is None else sample - layout.centre) / len(sample)
    if nonzeros >= _MOST_DENSITY_FOR_SPARSE_SUMS * X.shape[1]:
        return Layout("dense", work * X.shape[1], layout.centre)
    return Layout("sparse", (work + _WORK_PER_LISTED_FEATURE) * max(nonzeros, 1), layout.centre)


def _dot_layout(X: Matrix, may_centre: bool) -> Layout:
    n, d = X.shape
    if sparse.issparse(X):
        density = X.nnz / (n * d)
        most = _MOST_DENSITY_FOR_SPARSE if d > _MOST_FEATURES_FOR_SPARSE else _MOST_DENSITY_FOR_SCATTERED
        if d > _FEW_FEATURES and density < most:
            return Layout("scattered", 64 + 2 * density * d)
    sample = _sample(X)
    density = max(int(np.count_nonzero(sample)), 1) / sample.size
    centre = centre_of(sample) if may_centre else None
    if d < _FEW_FEATURES:
        # A category's columns keep their zeros when they are centred on a median.
        nonzeros = np.count_nonzero(sample if centre is None else sample - centre) / len(sample)
        return Layout("sparse" if nonzeros <= _FEW_NONZEROS else "dense", d, centre)
    if density >= _MOST_DENSITY_FOR_SPARSE or _is_far(sample, centre):
        return Layout("dense", d, centre)
    if density < _MOST_DENSITY_FOR_SCATTERED and d > _MOST_FEATURES_FOR_SPARSE // 4:
        return Layout("scattered", 64 + 2 * density * d)
    return Layout("sparse", 2 * density * d)


def integer_layout(X: Matrix, points: Any, real: Layout, threads: int) -> Layout | None:
    """The fastest layout in integers that the whole of ``X`` allows, if there is one."""
    if X.shape[1] < _FEW_FEATURES or (real.kind == "scattered" and X.shape[1] > _MOST_FEATURES_FOR_BYTES):
        return None
    sample = _sample(X)
    if _is_far(sample, real.centre) or not (step := _step_of(sample)):
        return None
    choices = _integer_choices(np.rint(sample / step), real, step)
    return next((layout for layout in choices if layout.fits(points, threads)), None)


def encoding_for(layout: Layout, kernel: Kernel) -> str:
    """The layout's encoding, or a quicker one that gives only distances, if the kernel needs no more."""
    real = layout.kind == "dense" and layout.encoding == "real" and isinstance(kernel, Gaussian)
    pays = layout.work >= _FEWEST_FEATURES_TO_PAIR and native.core().HAS_SPARE_ADDERS
    return "paired" if real and pays else layout.encoding


def rounding_bits(layout: Layout, kernel: Kernel) -> list[int]:
    """The numbers of bits to which these points can be rounded, where that is much quicker on this CPU."""
    real = layout.kind == "dense" and layout.encoding == "real" and kernel._of_dots
    return [
        bits
        for bits, fewest in _FEWEST_FEATURES_TO_ROUND.items()
        if real and fewest <= layout.work <= _MOST_FEATURES_FOR_BYTES and native.core().rounding_pays(bits)
    ]


def _step_of(sample: Floats) -> float:
    """The step of which the values may be small whole multiples, or zero."""
    values = np.unique(np.abs(sample[sample != 0]))
    if not 0 < len(values) <= 4096 or not 1e-15 < values[-1] < 1e15:
        return 0.0
    # The smallest difference is about one step, and the largest value gives its digits.
    steps = np.rint(values[-1] / np.diff(values, prepend=0).min())
    return float(values[-1] / steps) if steps <= 32767 else 0.0


def _integer_choices(steps: Floats, real: Layout, step: float) -> Iterator[Layout]:
    """The layouts that suit a sample, given in steps, from the fastest down."""
    n, d = steps.shape
    unsigned = steps.min() >= 0 and d <= _MOST_FEATURES_FOR_BYTES
    if unsigned and steps.max() == 1:
        yield Layout("bits", 4 + np.count_nonzero(steps) / n / 8, step=step)
    if real.kind == "scattered":
        return
    # Without dot-product instructions, bytes are slower than 16-bit integers.
    if unsigned and native.core().HAS_DOT_PRODUCTS and steps.max() <= 255:
        words = np.count_nonzero(np.add.reduceat(steps, np.arange(0, d, 4), axis=1)) / n
        kind, work = ("sparse", 2 * words) if 2 * words < d / 4 else ("dense", d / 4)
        yield Layout(kind, work, step=step, encoding="uint8")
    # Some room is left for longer points, at prediction.
    if real.kind == "sparse" and np.square(steps).sum(axis=1).max() < 4096:
        yield Layout("sparse", 0.4 * real.work, step=step, encoding="short_sums")
    yield Layout(real.kind, 0.6 * real.work, step=step, encoding="int16")
