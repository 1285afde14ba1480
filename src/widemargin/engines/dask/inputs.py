"""Dask arrays and frames as input: rows, labels and weights must be computed together to stay in step.

After a shuffle, such as that of ``set_index`` or ``merge``, Dask gives a partition's rows in another order
each time that it computes them.
"""

from typing import Any

import numpy as np

from widemargin.engines.remote import is_dask

# The names of Dask's tasks that gather rows in the order in which they happen to arrive.
_UNORDERED_TASKS = ("diskshuffle", "p2pshuffle", "hashjoinp2p")


def in_step(*inputs: Any, lazy: bool = False) -> tuple[Any, ...]:
    """``X`` and the values for its rows, with those that are Dask's computed in one pass.

    With ``lazy``, ``X`` stays a Dask collection, whose blocks the workers keep if they were shuffled.
    """
    if not any(map(is_dask, inputs)):
        return inputs
    from dask.base import compute, persist

    given = [value for value in inputs if value is not None and not np.isscalar(value)]
    frames = all(is_dask(value) and hasattr(value, "to_dask_array") for value in given)
    shuffles = [_shuffles(value) for value in given]
    # Dask merges the shuffles of frames that are computed together, but an array's graph is already fixed.
    if not frames and any(each != shuffles[0] for each in shuffles):
        raise ValueError(
            "X, y and any weights come from separate runs of a Dask shuffle, such as set_index or merge, so "
            "their rows may be in different orders. Pass them all as Dask frames or series, or call "
            ".persist() on the shuffled frame before you take them from it."
        )
    if not lazy:
        return tuple(_together(compute, inputs))
    X, *others = _together(persist, inputs) if any(shuffles) else inputs
    return X, *_together(compute, others)


def _together(run: Any, inputs: Any) -> list[Any]:
    done = iter(run(*filter(is_dask, inputs)))
    return [next(done) if is_dask(value) else value for value in inputs]


def _shuffles(value: Any) -> set[str]:
    keys = value.__dask_graph__() if is_dask(value) else ()
    names = (key[0] if isinstance(key, tuple) else key for key in keys)
    return {name for name in names if str(name).startswith(_UNORDERED_TASKS)}
