"""Seeded random fits. Each must end in good time, and its certificate must pass an audit.

python tests/random_fits.py 5000          the first 5,000 cases, and a count of each verdict
python tests/random_fits.py 5000:6000     the next 1,000
python tests/random_fits.py 417:418       one case again

Faults are printed as they are found. Times are processor times on one thread, so the machine may be busy.
"""

import argparse
import math
import multiprocessing
import signal
import time
import warnings
from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from audit import audit, dense, gram
from scipy import sparse
from sklearn import svm
from sklearn.exceptions import ConvergenceWarning
from threadpoolctl import threadpool_limits

from widemargin import SVC, SVR, NotSeparableError, NuSVC, NuSVR, OneClassSVM
from widemargin.estimators.kernel_arguments import resolve_kernel

HONEST = ("converged", "warned", "not separable", "refused", "no certificate", "slow in scikit-learn too")
# The cases are extreme on purpose, so some must fall short of tol. A solver that gave up often would be
# honest too, so their share has a cap.
MOST_WARNED, MOST_WARNED_LONG = 0.1, 0.2


@dataclass
class Case:
    model: Any
    X: Any
    y: np.ndarray
    weights: np.ndarray | None
    traits: list[str]
    seconds: float = 0.0  # of the last fit

    def __str__(self):
        return f"{' '.join(repr(self.model).split())} on {self.X.shape}, {', '.join(self.traits)}"


def _log_uniform(rng, low, high, size=None):
    return 10 ** rng.uniform(math.log10(low), math.log10(high), size)


def _points(rng, traits, long):
    large = rng.random() < 0.06
    n = int(rng.integers(600, 1000) if large else _log_uniform(rng, 4, 300))
    n = int(rng.integers(5000, 12_000)) if long else n
    d, k = int(_log_uniform(rng, 1, 60)), min(int(rng.choice([2, 2, 2, 3, 3, 5])), n // 2)
    labels, apart = rng.permutation(n) % k, _log_uniform(rng, 2 if long else 0.1, 10)
    X = rng.standard_t(2, (n, d)) if rng.random() < 0.1 else rng.standard_normal((n, d))
    X += apart * rng.standard_normal((k, d))[labels] / math.sqrt(d)
    targets = np.sin(X[:, 0]) + X[:, -1] / 2 + rng.standard_normal(n) / apart / 10

    def sometimes(chance, trait):
        traits.extend([trait] * (happens := rng.random() < chance))
        return happens

    if sometimes(0.15, "whole numbers"):
        X = np.rint(2 * X)
    if sometimes(0.15, "mostly zero"):
        X *= rng.random(X.shape) < 0.25
    if sometimes(0.15, "uneven columns"):
        X *= _log_uniform(rng, 0.01, 100, d)
    if sometimes(0.1, "offset"):
        X += _log_uniform(rng, 1, 1e4)
    if sometimes(0.1, "outlier"):
        X[0] *= _log_uniform(rng, 10, 1e4)
    if sometimes(0.3, "duplicates"):
        copies, originals = rng.integers(n, size=(2, n // 4 + 1))
        X[copies] = X[originals]
        if not sometimes(0.5, "that disagree"):
            labels[copies], targets[copies] = labels[originals], targets[originals]
    labels[:k] = np.arange(k)
    scale = _log_uniform(rng, 1e-6, 1e6) if rng.random() < 0.6 and not long else 1.0
    traits.append(f"{k} classes, scale {scale:.1e}")
    X = (X * scale).astype(np.float32 if sometimes(0.2, "float32") else np.float64)
    weights = None
    if sometimes(0.35, "weights"):
        weights = _log_uniform(rng, 0.01, 100, n) if rng.random() < 0.5 else rng.integers(0, 4, n) * 1.0
        weights[:k] = 1
    return (sparse.csr_array(X) if sometimes(0.15, "sparse") else X), labels, targets, weights, scale


def case(seed, long=False):
    """A ``long`` case has enough rows to shrink and to merge duplicates, and milder numbers."""
    rng, traits = np.random.default_rng(seed), []
    X, labels, targets, weights, scale = _points(rng, traits, long)
    options = {"kernel": str(rng.choice(["rbf", "linear", "poly", "sigmoid"], p=[0.45, 0.25, 0.25, 0.05]))}
    if options["kernel"] != "linear" and rng.random() < 0.5:
        options["gamma"] = _log_uniform(rng, 1e-3, 10) / (scale**2 if rng.random() < 0.8 else 1)
    if options["kernel"] == "poly":
        options |= {"degree": int(rng.integers(2, 6)), "coef0": float(rng.integers(2))}
    if rng.random() < 0.15:
        options |= {"shrinking": bool(rng.integers(2)), "cache_size": 10 if long else 1}
    C = _log_uniform(rng, *((1e-2, 1e2) if long else (1e-6, 1e8)))
    nu = rng.uniform(0.02, 0.3 if long else 0.9)
    kind = rng.choice([SVC, NuSVC, SVR, NuSVR, OneClassSVM], p=[0.6, 0.1, 0.12, 0.1, 0.08])
    if kind is SVC:
        options |= {
            "C": math.inf if rng.random() < 0.12 else C,
            "loss": str(rng.choice(["hinge", "squared_hinge"], p=[0.7, 0.3])),
            "fit_intercept": bool(rng.random() < 0.75),
            "multi_class": str(rng.choice(["ovo", "ovr", "crammer_singer"], p=[0.6, 0.2, 0.2])),
            "class_weight": "balanced" if rng.random() < 0.1 else None,
        }
    elif kind is SVR:
        options |= {"C": C, "epsilon": float(rng.choice([0, 0.1, 1]))}
    elif kind is NuSVR:
        options |= {"C": C, "nu": nu}
    else:
        totals = np.bincount(labels, weights)
        options["nu"] = nu * (2 * totals.min() / (totals.min() + totals.max()) if kind is NuSVC else 1)
    return Case(kind(**options), X, targets if kind in (SVR, NuSVR) else labels, weights, traits)


def verdict(case):
    """One of `HONEST`, or what was wrong."""
    model, started = case.model, time.process_time()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            try:
                model.fit(case.X, case.y, case.weights)
            finally:
                case.seconds = time.process_time() - started
        except NotSeparableError as error:
            return _refusal_verdict(case, error)
        except ValueError as error:
            expected = model.kernel == "sigmoid" or "overflow" in str(error)
            return "refused" if expected else f"raised: {error}"
        scores = model.predict(case.X)
    if strays := [str(warning.message) for warning in caught if warning.category is not ConvergenceWarning]:
        return f"stray warning: {strays[0]}"
    if not np.isfinite(scores).all():
        return "predictions are not finite"
    if model.kernel == "sigmoid":
        return (
            "claims an optimum without a kernel" if model.certificate_.converged.any() else "no certificate"
        )
    if model.certificate_.converged.all() == bool(caught):
        return "the warning and the certificate disagree"
    with np.errstate(all="ignore"):
        return _certificate_verdict(case)


def _certificate_verdict(case):
    """A problem that converged must meet the stopping rule. Any other must not understate its gap."""
    model, told = case.model, case.model.certificate_
    found = audit(model, case.X, case.y, case.weights)
    allowed = 1e-9
    if isinstance(model, NuSVR) and not told.converged.all():
        # Its coefficients are differences, with the rounding of variables that add up to this mass.
        mass = model.C * model.nu * (len(case.y) if case.weights is None else case.weights.sum())
        allowed += 1e-14 * mass / np.abs(dense(model.dual_coef_)).sum()
    if not found.infeasibility.max() <= allowed:
        return f"infeasible: by {found.infeasibility.max():.2g}"
    # The reported gap is promised to 1e-4 of the primal.
    size = np.abs(found.primal)
    promised = np.where(told.converged, 5 * model.tol * size, 1.01 * told.gap) + 1e-4 * size
    true = (found.gap <= promised) & (np.isfinite(size) | np.isinf(told.gap))
    if not true.all():
        # Some fits stop where float64 runs out, so the audit's own rounding has to be allowed for.
        repeats = [audit(model, case.X, case.y, case.weights, jitter=seed).gap for seed in range(3)]
        true |= found.gap <= promised + 4 * np.abs(repeats - found.gap).max(axis=0)
    if (~true & told.converged).any():
        return f"wrong in silence: gap {found.gap[~true]} for the primal {found.primal[~true]}"
    if not true.all():
        return f"understated gap: {told.gap[~true]} for {found.gap[~true]}"
    return "converged" if told.converged.all() else "warned"


def _refusal_verdict(case, error):
    """The weights must prove the stated bound. The joint problem's do not say which class each opposes."""
    model, rows = case.model, np.flatnonzero(error.weights)
    if model.multi_class == "crammer_singer" and len(set(case.y[rows])) > 2:
        return "not separable"
    X, kernel = dense(case.X)[rows], resolve_kernel(model, case.X, case.weights)
    K, sides = gram(kernel, X, X), [np.where(case.y[rows] == label, 1, -1) for label in set(case.y[rows])]
    sides += [np.ones(len(rows))] * (not model.fit_intercept)
    shares = error.weights[rows] / error.weights.sum()
    proved = min((side * shares) @ K @ (side * shares) for side in sides)
    sound = proved <= (2 * error.margin_bound) ** 2 + 1e-15 * np.abs(K).max()
    return (
        "not separable" if sound else f"unproved refusal: {math.sqrt(proved):.2g} > {error.margin_bound:.2g}"
    )


def _in_scikit_learn(model):
    """The same problem for scikit-learn, or None if it has no such problem."""
    rival, ours = getattr(svm, type(model).__name__)(), model.get_params()
    plain = {"loss": "hinge", "fit_intercept": True, "multi_class": "ovo"}
    if ours.get("C") == math.inf or any(ours.get(name, value) != value for name, value in plain.items()):
        return None
    shared = set(rival.get_params()) - {"cache_size", "probability"}
    return rival.set_params(**{name: ours[name] for name in shared})


def _fits_within(rival, case, seconds):
    """LIBSVM cannot be interrupted, so it runs in a child process that the timer's signal ends."""

    def fit():
        signal.signal(signal.SIGPROF, signal.SIG_DFL)
        signal.setitimer(signal.ITIMER_PROF, seconds)
        try:
            rival.fit(dense(case.X), case.y, case.weights)
        except ValueError:  # it overflowed
            raise SystemExit(1) from None

    child = multiprocessing.get_context("fork").Process(target=fit)
    child.start()
    child.join()
    return child.exitcode == 0


class _OutOfPatience(Exception):
    pass


@contextmanager
def _patience(seconds):
    def give_up(*_):
        raise _OutOfPatience

    signal.signal(signal.SIGPROF, give_up)
    signal.setitimer(signal.ITIMER_PROF, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


def timed_verdict(case, patience):
    """A fit must not take ten times scikit-learn's time and a second more, nor outlast ``patience``."""
    fit = case.model.set_params(n_jobs=1).fit
    case.model.fit = _patience(patience)(fit)
    try:
        found = verdict(case)
    except _OutOfPatience:
        found = "out of time"
    if (
        case.seconds <= 1
        or found not in (*HONEST, "out of time")
        or not (rival := _in_scikit_learn(case.model))
    ):
        return found
    if _fits_within(rival, case, (case.seconds - 1) / 10):
        return f"slower than scikit-learn: {found}"
    return "slow in scikit-learn too" if found == "out of time" else found


def _seeds(text):
    return range(*map(int, text.split(":")))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("seeds", type=_seeds, help="a count, or first:end")
    parser.add_argument("--slow", type=float, default=2.0, help="list fits that take more seconds than this")
    parser.add_argument("--patience", type=float, default=10.0, help="the most seconds for a fit")
    parser.add_argument("--long", action="store_true", help="5,000 to 12,000 rows, and milder numbers")
    arguments = parser.parse_args()
    threadpool_limits(1)
    counts, started = Counter(), time.process_time()
    for done, seed in enumerate(arguments.seeds, 1):
        drawn = case(seed, arguments.long)
        found = timed_verdict(drawn, arguments.patience)
        counts[found.split(":")[0]] += 1
        if found not in HONEST or drawn.seconds > arguments.slow:
            print(f"{seed}: {found} ({drawn.seconds:.1f} s): {drawn}", flush=True)
        if done % (50 if arguments.long else 1000) == 0 or done == len(arguments.seeds):
            each = (time.process_time() - started) / done
            print(f"{done} cases, {each:.3f} s each: {dict(counts.most_common())}", flush=True)
    # The count of a short run may exceed the cap by chance.
    cap = (MOST_WARNED_LONG if arguments.long else MOST_WARNED) * counts.total()
    if too_many := counts["warned"] + counts["slow in scikit-learn too"] > cap + 2 * math.sqrt(cap + 1):
        print(f"More than {cap / counts.total():.0%} of the fits fell short of tol.")
    return int(too_many or bool(set(counts) - set(HONEST)))


if __name__ == "__main__":
    raise SystemExit(main())
