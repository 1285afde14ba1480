"""The folds of LIBSVM's and LIBLINEAR's cross-validation.

They shuffle with the C library's unseeded ``rand``. These are the folds that they get on Linux, so a script
that searches with ``-v`` sees the same scores, and picks the same parameters, with our programs.
"""

from collections import deque
from collections.abc import Iterator

import numpy as np

from widemargin._arrays import Floats, Indices


def label_order(y: Floats) -> Indices:
    """The classes by first appearance, but always +1 before −1 where those are the only two."""
    labels, first = np.unique(y, return_index=True)
    return np.array([1, -1] if labels.tolist() == [-1, 1] else labels[np.argsort(first)], np.int64)


def random_numbers() -> Iterator[int]:
    """glibc's sequence for the seed 1: ``r[i] = r[i − 31] + r[i − 3]``, without its lowest bit."""
    seeds = [pow(16807, i, 2**31 - 1) for i in range(31)]
    recent = deque(seeds + seeds[:3], maxlen=31)
    for _ in range(310):
        recent.append((recent[0] + recent[-3]) % 2**32)
    while True:
        recent.append((recent[0] + recent[-3]) % 2**32)
        yield recent[-1] >> 1


def splits(y: Floats, n_folds: int, stratify: bool) -> Iterator[tuple[Indices, Indices]]:
    """The rows to train on and the rows to predict, for each fold that is not empty."""
    if len(y) < 2:
        raise ValueError("Cross-validation needs at least 2 rows.")
    stratify, numbers = stratify and n_folds < len(y), random_numbers()
    groups = [np.flatnonzero(y == label) for label in label_order(y)] if stratify else [np.arange(len(y))]
    parts: list[list[int]] = [[] for _ in range(n_folds)]
    for group in groups:
        rows, n = group.tolist(), len(group)
        for i in range(n):
            j = i + next(numbers) % (n - i)
            rows[i], rows[j] = rows[j], rows[i]
        for i, part in enumerate(parts):
            part += rows[i * n // n_folds : (i + 1) * n // n_folds]
    folds = [np.array(part, np.int64) for part in parts if part]
    if len(folds) < 2:
        raise ValueError("Cross-validation needs a class with at least 2 rows.")
    for i, held in enumerate(folds):
        # Training takes the other folds in their order. That orders the classes, and so decides ties.
        yield np.concatenate(folds[:i] + folds[i + 1 :]), held
