"""Input that is on the GPU already."""

from typing import Any

import numpy as np

from widemargin._arrays import Floats, Matrix, pieces
from widemargin.engines.cuda.device import DeviceArray, current_device
from widemargin.engines.remote import Moments, RemotePoints

# Points are converted to float64 in pieces, so that no copy of the whole matrix is needed.
_VALUES_CONVERTED_AT_ONCE = 1 << 24


class DevicePoints(RemotePoints):
    """A dense CuPy array of finite float32 or float64 values. A slice of it stays on the device."""

    def __init__(self, array: DeviceArray) -> None:
        self.array, self.shape, self._device = array, array.shape, current_device()

    def __getitem__(self, rows: Any) -> Matrix:
        if isinstance(rows, slice):
            return DevicePoints(self.array[rows])
        return self._device.download(self.array[self._device.upload(rows)])

    def moments(self, shares: Floats) -> Moments:
        (n, d), download = self.shape, self._device.download
        mean = shares @ download(self.array.sum(axis=1, dtype=np.float64)) / d
        deviations = (
            self.array[part].astype(np.float64) - mean
            for part in pieces(n, _VALUES_CONVERTED_AT_ONCE // d + 1)
        )
        squares = np.concatenate([download((part * part).sum(axis=1)) for part in deviations])
        return Moments(mean, shares[shares > 0] @ squares[shares > 0])

    def min(self) -> float:
        return float(self.array.min())

    def max(self) -> float:
        return float(self.array.max())


def unwrapped(X: Matrix) -> Matrix:
    return X.array if isinstance(X, DevicePoints) else X
