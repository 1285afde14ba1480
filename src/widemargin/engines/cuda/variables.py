"""A batch's variables in the GPU's memory, in the form that block.cuh describes."""

import numpy as np

from widemargin._arrays import Floats
from widemargin.engines.cuda.device import Device
from widemargin.engines.qps import QPBatch

# The rows of the table of variables, in the order that block.cuh expects.
BETA, GRADIENT, LOWER, UPPER = range(4)
# The flags in a variable's code, as block.cuh reads them.
_IN_SECOND_SUM_FLAG = 4
_NEGATED_FLAG = 8


class DeviceVariables:
    """Two more variables follow the QPs' own, and have no kernel values.

    ``padding`` cannot move, and fills a working set up to its batch's size. ``slack`` has no bounds and no
    cost, and so takes up whatever the others leave of a sum that the QP does not fix.
    """

    def __init__(self, device: Device, qps: QPBatch, beta: Floats, gradient: Floats) -> None:
        xp, count = device.xp, len(beta)
        self.padding, self.slack, self.stride = count, count + 1, count + 2
        self.table = xp.zeros((4, self.stride))
        for field, values in enumerate((beta, gradient, qps.lower, qps.upper)):
            self.table[field, :count].set(np.ascontiguousarray(values))
        self.table[LOWER:, self.slack] = device.upload([-np.inf, np.inf])
        codes = np.zeros(self.stride, dtype=np.int8)
        if qps.group is not None:
            codes[:count] |= qps.group * np.int8(_IN_SECOND_SUM_FLAG)
        if qps.signs is not None:
            codes[:count] |= (qps.signs < 0) * np.int8(_NEGATED_FLAG)
        self.codes, self.linear = device.upload(codes), device.upload(qps.linear)
        self.diagonal = None if qps.diagonal is None else device.upload(np.r_[qps.diagonal, 0, 0])
        self.signs = None
        if qps.signs is not None:
            self.signs = device.upload(np.r_[qps.signs, 1, 1], np.int8)
