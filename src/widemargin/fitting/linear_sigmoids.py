"""Platt's sigmoids for a linear classifier, fitted to the scores of held-out folds."""

from dataclasses import replace
from time import perf_counter
from typing import Any

import numpy as np

from widemargin._arrays import Floats, Indices, Matrix, pieces
from widemargin.engines.qps import Blocks, Segments
from widemargin.fitting.classification import N_FOLDS
from widemargin.fitting.folds import stratified_folds
from widemargin.fitting.linear import LinearFit, fit_linear
from widemargin.fitting.platt import fit_sigmoids, pair_differences, pair_sigmoids
from widemargin.problems.reductions import BATCH_VARIABLES, Reduction

# Held-out scores need no narrower gap than this.
_FOLD_TOL = 1e-2


def held_out_scores(
    fit: LinearFit, X: Matrix, y: Any, weights: Floats, class_weights: Floats, rng: np.random.RandomState
) -> Floats:
    """Each row's scores under a fit without its fold, which has `fit_linear`'s other arguments.

    A row keeps the scores of ``fit`` itself if it is alone in its class, or if the deadline comes first.
    """
    settings, scores = replace(fit.settings, tol=max(fit.settings.tol, _FOLD_TOL)), fit.scores(X)
    folds = stratified_folds(y if y.ndim == 1 else np.zeros(len(y), np.int64), weights, N_FOLDS, rng)
    for fold in np.unique(folds[folds >= 0]):
        if perf_counter() < settings.deadline:
            kept, held = np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)
            part = fit_linear(X[kept], y[kept], settings, weights[kept], class_weights)
            if perf_counter() < settings.deadline:
                scores[held] = part.scores(X[held])
    return scores


def class_sigmoids(
    scores: Floats, codes: Indices, present: Indices, n_classes: int, weights: Floats
) -> Floats:
    """``A`` and ``B`` for the difference of each pair's scores. ``codes`` are positions in ``present``."""
    table = np.zeros((n_classes, len(codes)))
    table[present[-scores.shape[1] :]] = scores.T
    if scores.shape[1] == 1 and n_classes > 2:  # each of the two has the one score, with its own sign
        table *= 2
    pairs = Reduction(present[codes], weights, n_classes, pairwise=True)
    return np.array(pair_sigmoids(pairs, pair_differences(pairs, table), weights, None))


def label_sigmoids(scores: Floats, indicators: Any, weights: Floats, sides: Floats) -> Floats:
    """``A`` and ``B`` for each label. One that every row has, or none, gets a constant probability."""
    n, k = indicators.shape
    positives, weights = indicators.sum(axis=0), weights / min(1.0, weights.mean())
    sigmoids = np.array([np.zeros(k), np.log((n - positives + 1) / (positives + 1))])
    mixed = np.flatnonzero((positives > 0) & (positives < n))
    for labels in (mixed[span] for span in pieces(len(mixed), 1 + BATCH_VARIABLES // n)):
        segments = Segments.of(Blocks.single(np.arange(n)), np.zeros((len(labels), 1), np.int64))
        positive = indicators.T[labels]
        counted = np.where(positive, sides[labels, 1:], sides[labels, :1]) * weights
        signs = positive.ravel() * 2.0 - 1
        sigmoids[:, labels] = fit_sigmoids(segments, scores.T[labels].ravel(), signs, counted.ravel())
    return sigmoids
