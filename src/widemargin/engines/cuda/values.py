"""A formula's kernel values on the GPU: a matrix product or another sum over features, and then a pass."""

from copy import copy
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from widemargin._arrays import Floats, Indices, Matrix, pieces
from widemargin.engines import scales
from widemargin.engines.cpu.layouts import centre_of, sample_rows
from widemargin.engines.cuda.device import POINTS_A_BLOCK, SQUARE, TILE, Device, DeviceArray
from widemargin.kernels.additive import Additive, FeatureSum, Pairs, ScaledDot
from widemargin.kernels.functions import Gaussian, Kernel, Linear
from widemargin.native.deadline import check_deadline

# Above this share of nonzeros, a dense matrix product beats a sparse one.
_LEAST_DENSITY_FOR_DENSE = 0.05
# Rows are padded to a multiple of this many values, since cuBLAS is fastest on rows aligned to 16 bytes.
_ROW_ALIGNMENT = 4
# A block is sized to leave room for this many copies of it. The Gaussian kernel's own launch needs few.
_FUSED_BLOCK_COPIES = 2
# Any other formula makes a temporary array for each of its operations.
_FORMULA_BLOCK_COPIES = 6


class Points(NamedTuple):
    """Some points, centred and in the precision in use. Dense ones may be stacked in batches."""

    rows: DeviceArray  # dense or CSR
    norms: DeviceArray  # squared
    beyond: DeviceArray = None  # the part of the norms from columns that no training point uses
    sums: DeviceArray = None  # of absolute values, if the kernel uses more than dot products


class DeviceValues:
    """``X`` is the host's, or a dense array of the device. Temporaries take about ``scratch`` bytes."""

    def __init__(
        self, X: Matrix, kernel: Kernel, device: Device, scratch: float, tol: float, may_shift: bool
    ) -> None:
        self.n_points, self.device, self._scratch, self._tol = X.shape[0], device, scratch, tol
        self._columns: Indices | None = None  # those in use, if the points stay sparse
        self.origin = None
        self._needs_sums = not kernel._of_dots
        kernel._check_signs(X)
        self._scales = {dot: dot.for_width(X.shape[1]) for dot in kernel._scaled_dots}
        if sparse.issparse(X) and X.nnz < _LEAST_DENSITY_FOR_DENSE * np.prod(X.shape) and not self._scales:
            self._columns = np.union1d(X.indices, [0])
            self._X, self._norms, _, self._sums = self._sparse_points(X)
            self.width = len(self._columns)
        else:
            self._X, self.width = self._dense(X), -(-X.shape[1] // _ROW_ALIGNMENT) * _ROW_ALIGNMENT
            centre = np.zeros(X.shape[1])
            if kernel._may_centre(may_shift):
                centre = centre_of(device.download(self._X[device.upload(sample_rows(self.n_points))]))
                self.origin = centre if isinstance(kernel, Linear) else None
            self._centre = device.upload(centre)
            self._norms = self._gather(self._X, device.xp.arange(self.n_points), np.float64, keep=False).norms
        self._host_norms = {additive: self._all_norms(additive) for additive in kernel._additives}
        self._set(kernel)

    def _all_norms(self, additive: FeatureSum) -> Floats:
        if additive == Additive.DOT or not self.is_dense:
            return self.device.download(self._norms if additive == Additive.DOT else self._sums)
        parts = []
        for part in pieces(self.n_points, int(self._scratch / 8 / _FORMULA_BLOCK_COPIES) // self.width + 1):
            points = self._gather(self._X, self.device.xp.arange(part.start, part.stop), np.float64)
            norms = self._scaled(additive, points).norms if isinstance(additive, ScaledDot) else points.sums
            parts.append(self.device.download(norms))
        return np.concatenate(parts)

    def _scaled(self, dot: ScaledDot, points: Points) -> Points:
        scales = self._scales[dot]
        rows = points.rows[:, : len(scales)] * self.device.upload(scales, points.rows.dtype)
        return Points(rows, (rows * rows).sum(axis=1))

    def _set(self, kernel: Kernel) -> None:
        self._kernel, self._largest = kernel, float(np.max(self._host_norms.get(Additive.DOT, 0.0)))
        float32 = self._tol > 0 and scales.suits_float32(kernel, self._host_norms, self._tol)
        self.dtype = np.dtype(np.float32 if float32 else np.float64)

    def with_kernel(self, kernel: Kernel) -> "DeviceValues":
        """The same points under a kernel of the same kind, so that their centring still suits it."""
        other = copy(self)
        other._set(kernel)
        return other

    def in_float64(self) -> "DeviceValues":
        other = copy(self)
        other.dtype = np.dtype(np.float64)
        return other

    @property
    def is_dense(self) -> bool:
        return self._columns is None

    @property
    def at_once(self) -> int:
        """How many values a block may have."""
        copies = _FUSED_BLOCK_COPIES if self._fused else _FORMULA_BLOCK_COPIES * len(self._host_norms)
        return int(self._scratch / self.dtype.itemsize / copies)

    def rows_at_once(self, n_columns: int) -> int:
        return max(1, self.at_once // max(n_columns, self.width))

    @property
    def rounding(self) -> float:
        return scales.relative_rounding(self._kernel, self._host_norms, self.dtype == np.float32)

    def lengths(self) -> Floats | None:
        return scales.point_lengths(self._kernel, self._host_norms)

    # Points

    def take(self, points: Indices) -> Points:
        at = self.device.upload(points, np.int64)
        if self.is_dense:
            return self._gather(self._X, at, self.dtype)
        sums = self._sums[at].astype(self.dtype) if self._needs_sums else None
        return Points(self._X[at].astype(self.dtype), self._norms[at].astype(self.dtype), sums=sums)

    def queries(self, X: Matrix) -> Points:
        self._kernel._check_signs(X)
        if self.is_dense:
            return self._gather(self._dense(X), self.device.xp.arange(X.shape[0]), self.dtype)
        rows, norms, beyond, sums = self._sparse_points(X if sparse.issparse(X) else self.device.download(X))
        return Points(rows.astype(self.dtype), norms.astype(self.dtype), beyond, sums.astype(self.dtype))

    def _dense(self, X: Matrix) -> DeviceArray:
        dtype = np.float32 if X.dtype == np.uint8 else None
        return self.device.upload(X.toarray() if sparse.issparse(X) else X, dtype)

    def _gather(self, X: DeviceArray, at: DeviceArray, dtype: Any, keep: bool = True) -> Points:
        xp = self.device.xp
        rows, norms = xp.empty((*at.shape, self.width), dtype) if keep else None, xp.empty(at.shape, dtype)
        source = X, int(X.dtype == np.float64), X.shape[1], self._centre
        blocks = -(-at.size // POINTS_A_BLOCK)
        self.device.launch("gather_points", dtype, blocks, 256, *source, at, at.size, rows, self.width, norms)
        sums = abs(rows).sum(axis=-1) if rows is not None and self._needs_sums else None
        return Points(rows, norms, sums=sums)

    def _sparse_points(self, X: Matrix) -> Points:
        """In float64, and without the columns that the training points leave empty."""
        assert self._columns is not None
        X = sparse.csr_array(X, dtype=np.float64)
        columns = np.searchsorted(self._columns, X.indices).clip(max=len(self._columns) - 1)
        shared, count = self._columns[columns] == X.indices, X.shape[0]
        starts = np.r_[0, shared.cumsum()][X.indptr]
        rows = sparse.csr_array((X.data[shared], columns[shared], starts), (count, len(self._columns)))
        with np.errstate(over="ignore"):
            squares, owners = np.square(X.data), np.arange(count).repeat(np.diff(X.indptr))
        norms = [np.bincount(owners[part], squares[part], count) for part in (slice(None), ~shared)]
        norms.append(np.bincount(owners, np.abs(X.data), count))
        return Points(self.device.upload_sparse(rows), *(self.device.upload(n, np.float64) for n in norms))

    # Values

    def fill(self, points: Indices, columns: Points, out: DeviceArray) -> DeviceArray:
        """Write the kernel rows of some training points against ``columns`` to ``out``."""
        for part in pieces(len(points), self.rows_at_once(out.shape[1])):
            check_deadline()
            rows, block = self.take(points[part]), out[part]
            rows = rows if self.is_dense else rows._replace(rows=rows.rows.toarray())
            if Additive.DOT in self._host_norms and self.is_dense:
                self.device.xp.dot(rows.rows, columns.rows.T, out=block)
            elif Additive.DOT in self._host_norms:
                block[...] = (columns.rows @ rows.rows.T).T
            self._apply(block, rows, columns)
        return out

    def matrix(self, points: Indices, columns: Points) -> DeviceArray:
        return self.fill(points, columns, self.device.xp.empty((len(points), len(columns.norms)), self.dtype))

    def grams(self, points: Indices) -> DeviceArray:
        """The Gram matrix of each row of ``points``: in one product, if they make no more than a block."""
        count, size = points.shape
        plain = self.is_dense and not (self._cancels or self._needs_sums)
        if plain and count * size <= self.rows_at_once(size):
            taken = self.take(points)
            grams = taken.rows @ taken.rows.transpose(0, 2, 1)
            self._apply(grams, taken, taken)
            return grams
        grams = self.device.xp.empty((count, size, size), self.dtype)
        for k in range(count):
            self.fill(points[k], self.take(points[k]), grams[k])
        return grams

    @property
    def _fused(self) -> bool:
        return isinstance(self._kernel, Gaussian) and not self._cancels

    def _apply(self, dots: DeviceArray, rows: Points, columns: Points) -> None:
        """Write kernel values over the dot products, which are there if the kernel uses them."""
        if isinstance(self._kernel, Gaussian) and self._fused:
            height, width = dots.shape[-2:]
            arguments = dots, rows.norms, columns.norms, height, width, float(self._kernel.gamma)
            blocks = rows.norms.size * -(-width // TILE)
            return self.device.launch("apply_gaussian", self.dtype, blocks, 256, *arguments)
        pairs = {additive: self._pairs(additive, dots, rows, columns) for additive in self._host_norms}
        dots[...] = self._kernel._evaluate(pairs, self.device.xp)
        return None

    def _pairs(self, additive: FeatureSum, dots: DeviceArray, rows: Points, columns: Points) -> Pairs:
        if isinstance(additive, ScaledDot):
            rows, columns = self._scaled(additive, rows), self._scaled(additive, columns)
            pairs = Pairs(rows.rows @ columns.rows.T, rows.norms[:, None], columns.norms, None)
        elif additive == Additive.DOT:
            pairs = Pairs(dots, rows.norms[..., :, None], columns.norms[..., None, :], None)
        else:
            pairs = Pairs(self._additive(additive, rows, columns), rows.sums[:, None], columns.sums, None)
        if not self._kernel._uses_distances:
            return pairs
        distances = pairs.products * -2
        distances += pairs.row_norms
        distances += pairs.column_norms
        self.device.xp.maximum(distances, 0, out=distances)
        if additive == Additive.DOT and self._cancels:
            self._measure_near_pairs(distances, rows, columns)
        return pairs._replace(distances=distances)

    def _additive(self, additive: Additive, rows: Points, columns: Points) -> DeviceArray:
        """The intersection or χ² sums of dense rows with dense or sparse columns."""
        height, width, chi2 = len(rows.sums), len(columns.sums), int(additive == Additive.CHI2)
        out, left = self.device.xp.empty((height, width), self.dtype), self.device.upload(rows.rows)
        if self.is_dense:
            blocks = -(-height // SQUARE) * -(-width // SQUARE)
            operands: tuple[Any, ...] = left, height, columns.rows, width, self.width
        else:
            blocks, csr = height * -(-width // TILE), columns.rows
            indices = (self.device.upload(part, np.int32) for part in (csr.indices, csr.indptr))
            operands = left, self.width, csr.data, *indices, width
        name = "additive_dense" if self.is_dense else "additive_sparse"
        self.device.launch(name, self.dtype, blocks, 256, chi2, *operands, out)
        return out

    @property
    def _cancels(self) -> bool:
        """Whether ``‖u‖² + ‖v‖² − 2 u·v`` loses too many digits on some points."""
        rate = max(scales.gaussian_rates(self._kernel), default=0.0)
        return self.dtype == np.float64 and 4 * rate * self._largest > scales.SAFE_EXPONENT

    def _measure_near_pairs(self, distances: DeviceArray, rows: Points, columns: Points) -> None:
        """Take the distances that matter from differences instead."""
        rates, norms = scales.gaussian_rates(self._kernel), rows.norms[:, None] + columns.norms
        far = distances - 1e-12 * norms > scales.NEGLIGIBLE_EXPONENT / min(rates)
        down, across = self.device.xp.nonzero((norms > scales.SAFE_EXPONENT / max(rates)) & ~far)
        for part in pieces(len(down), self.rows_at_once(1)):
            i, j = down[part], across[part]
            difference = rows.rows[i] - (columns.rows[j] if self.is_dense else columns.rows[j].toarray())
            beyond = 0.0 if columns.beyond is None else columns.beyond[j]
            distances[i, j] = (difference * difference).sum(axis=1) + beyond
