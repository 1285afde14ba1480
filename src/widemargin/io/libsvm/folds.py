"""The folds of LIBSVM's cross-validation.

LIBSVM shuffles with the C library's unseeded ``rand``. These are the folds that it gets on Linux, so a
script that searches with ``-v`` sees the same scores, and picks the same parameters, with either program.
"""

from collections import deque
from collections.abc import Iterator

import numpy as np

from widemargin._arrays import Floats, Indices


def random_numbers() -> Iterator[int]:
    """glibc's sequence for the seed 1: ``r[i] = r[i − 31] + r[i − 3]``, without its lowest bit."""
    seeds = [pow(16807, i, 2**31 - 1) for i in range(31)]
    recent = deque(seeds + seeds[:3], maxlen=31)
    for _ in range(310):
        recent.append((recent[0] + recent[-3]) % 2**32)
    while True:
        recent.append((recent[0] + recent[-3]) % 2**32)
        yield recent[-1] >> 1


def label_order(y: Floats) -> Indices:
    """The classes by first appearance, but always +1 before −1 where those are the only two."""
    labels, first = np.unique(y, return_index=True)
    return np.array([1, -1] if labels.tolist() == [-1, 1] else labels[np.argsort(first)], np.int64)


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
