"""Which inner solver each working set gets."""

import time
from dataclasses import dataclass
from functools import partial

import numpy as np

from widemargin._arrays import Flags, Floats, Indices
from widemargin.engines.base import DualState, WorkingSets


@dataclass(frozen=True, eq=False)
class Methods:
    """Flags for each set. One with neither is solved from its Gram matrix."""

    blocks: Flags  # block coordinate descent over neighbourhoods (native/dual/blocks.cpp)
    sweep: Flags  # of those, the ones that get a single pass in random order (native/dual/sweep.cpp)

    def solve(
        self, state: DualState, sets: WorkingSets, tolerance: Floats, steps: Indices, seconds: float
    ) -> tuple[Floats, Indices]:
        """As `DualState.solve`."""
        if not self.blocks.any():
            return state.solve(sets, tolerance, steps, seconds)
        beta, taken = np.empty(len(sets.variables)), np.empty_like(steps)
        deadline = time.perf_counter() + seconds
        for chosen, solve in (
            (~self.blocks, state.solve),
            (self.blocks & ~self.sweep, partial(state.solve_by_blocks, sweeps=False)),
            (self.sweep, partial(state.solve_by_blocks, sweeps=True)),
        ):
            if chosen.any():
                beta[chosen.repeat(sets.sizes)], taken[chosen] = solve(
                    sets.of(chosen), tolerance[chosen], steps[chosen], deadline - time.perf_counter()
                )
        return beta, taken
