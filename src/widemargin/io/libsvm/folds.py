"""The folds of LIBSVM's and LIBLINEAR's cross-validation.

They shuffle with the C library's unseeded ``rand``. These are the folds that they get on Linux, so a script
that searches with ``-v`` sees the same scores, and picks the same parameters, with our programs.
"""

from collections import deque
from collections.abc import Iterator

import numpy as np

from widemargin._arrays import Floats, Indices
from widemargin.io.libsvm.labels import label_order


def random_numbers() -> Iterator[int]:
    """glibc's sequence for the seed 1: ``r[i] = r[i − 31] + r[i − 3]``, without its lowest bit."""
    seeds = [pow(16807, i, 2**31 - 1) for i in range(31)]
    recent = deque(seeds + seeds[:3], maxlen=31)
    for _ in range(310):
        recent.append((recent[0] + recent[-3]) % 2**32)
    while True:
        recent.append((recent[0] + recent[-3]) % 2**32)
        yield recent[-1] >> 1


def held_out_rows(y: Floats, n_folds: int, stratify: bool, numbers: Iterator[int]) -> list[Indices]:
    """The rows of each fold. With many folds and small classes, some are empty."""
    stratify = stratify and n_folds < len(y)
    groups = [np.flatnonzero(y == label) for label in label_order(y)] if stratify else [np.arange(len(y))]
    folds: list[list[int]] = [[] for _ in range(n_folds)]
    for group in groups:
        rows, n = group.tolist(), len(group)
        for i in range(n):
            j = i + next(numbers) % (n - i)
            rows[i], rows[j] = rows[j], rows[i]
        for i, fold in enumerate(folds):
            fold += rows[i * n // n_folds : (i + 1) * n // n_folds]
    return [np.array(fold, np.int64) for fold in folds]


def splits(y: Floats, n_folds: int, stratify: bool) -> Iterator[tuple[Indices, Indices]]:
    """For each fold that has rows, the rows to train on and its own."""
    if len(y) < 2:
        raise ValueError("Cross-validation needs at least 2 rows.")
    folds = held_out_rows(y, n_folds, stratify, random_numbers())
    for i, held in enumerate(folds):
        # Training takes the other folds in their order. That orders the classes, and so decides ties.
        kept = np.concatenate(folds[:i] + folds[i + 1 :])
        if not len(kept):
            raise ValueError("Cross-validation needs a class with at least 2 rows.")
        if len(held):
            yield kept, held
