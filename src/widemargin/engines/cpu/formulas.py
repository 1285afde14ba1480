"""A kernel as the native core takes it: its table of terms, its norms of the points, and a value's cost."""

from dataclasses import replace
from typing import Any

import numpy as np

from widemargin import native
from widemargin._arrays import Floats
from widemargin.engines.cpu.layouts import Layout
from widemargin.engines.scales import Norms
from widemargin.kernels import Kernel
from widemargin.kernels.additive import Additive

# What one feature costs in each sum, in multiplications. The χ² sum is dearest because it divides.
_WORK_PER_FEATURE = {Additive.DOT: 1, Additive.INTERSECTION: 3, Additive.CHI2: 16}


def kernel_table(kernel: Kernel) -> Floats:
    """A row for each node, in postfix order: its kind, gamma, offset and degree."""
    rows = []
    for node in kernel._postfix():
        offset = getattr(node, "coef0", getattr(node, "value", 0))
        rows.append((node._native_kind, getattr(node, "gamma", 0), offset, getattr(node, "degree", 0)))
    return np.array(rows, dtype=np.float64)


def point_norms(kernel: Kernel, points: Any, centre: Floats | None, threads: int) -> Norms:
    return {
        additive: points.squared_norms(centre, threads)
        if additive == Additive.DOT
        else native.core().absolute_sums(points, centre, threads)
        for additive in kernel._additives
    }


def with_work_of(kernel: Kernel, layout: Layout) -> Layout:
    """The layout, with the cost of this kernel's sums in place of a dot product's."""
    if kernel._of_dots:
        return layout
    return replace(
        layout, work=layout.work * sum(_WORK_PER_FEATURE[additive] for additive in kernel._additives)
    )
