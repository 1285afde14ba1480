"""Learns a table's kernel, and derives from it the settings of the final fit."""

from typing import Any

import numpy as np

from widemargin._arrays import Floats
from widemargin.auto.machines.kernel_family import KernelFamily
from widemargin.auto.machines.kernel_learning import learn_kernel
from widemargin.auto.machines.likelihoods import Normal, Probit
from widemargin.auto.machines.task import Task
from widemargin.estimators.kernel.svr import SVR
from widemargin.estimators.linear.smooth import LogisticClassifier
from widemargin.estimators.notices import Notice
from widemargin.io.table_features import TableFeatures
from widemargin.kernels import Kernel
from widemargin.native.resources import thread_count

# The logistic function is nearest the normal distribution function at this many times the score.
_LOGIT_PER_PROBIT = 1.7
# A softmax must overcome all the other classes' scores, and had a lower log loss at this many times the C.
_SOFTMAX_FACTOR = 3.0
# The tube's half-width, and the inverse of C, in the noise's standard deviations. Such a fit is nearly as
# accurate as least squares under normal noise, and more so under the heavy tails of real tables.
_TUBE, _ERROR_PER_COST = 0.3, 0.77
# The reserve's amplitude for quantities, as a share of their variance. Batches miss little of them.
_RESERVE_OF_QUANTITIES = 0.03
# For classes it is this, plus that of the exponentials: where batches find much, they also miss much.
_LEAST_RESERVE_OF_CLASSES = 1.0
# The model's own error dwarfs what a narrower gap would change.
_TOL = 1e-3


def learnt_machine(points: Floats, features: TableFeatures, task: Task) -> tuple[Any, Kernel]:
    """An exact learner with the learnt kernel, yet to be fitted on ``points``, which ``features`` gave.

    With it comes the reserve, which is to be added to the kernel if the fit stays exact.
    """
    likelihood = Probit(task.y) if task.classify else Normal(task.y)
    family = KernelFamily(points.var(axis=0), features.blocks_, features.is_ramp_, likelihood.size)
    done = learn_kernel(
        points.astype(np.float32),
        task.weights,
        family,
        likelihood,
        np.random.default_rng(task.seed),
        threads=thread_count(task.n_jobs),
        seconds=task.seconds_left() / 3,
        report=task.report,
    )
    if done < 1:
        advice = "Allow more time for a more accurate model."
        Notice(f"max_time left the kernel {done:.0%} of its usual steps of learning", advice=advice).warn()
    learner: Any
    if isinstance(likelihood, Normal):
        deviation, unit = likelihood.noise**0.5, likelihood.spread
        learner = SVR(C=unit / (_ERROR_PER_COST * deviation), epsilon=unit * _TUBE * deviation)
        # SVR's tol is in the targets' unit, so with large targets it would ask for needless digits.
        reserve, learner.tol = _RESERVE_OF_QUANTITIES, _TOL * max(unit, 1)
    else:
        reserve = _LEAST_RESERVE_OF_CLASSES + family.amplitude()
        learner = LogisticClassifier(_LOGIT_PER_PROBIT**2 * (_SOFTMAX_FACTOR if task.y.max() > 1 else 1))
        learner.tol = _TOL
    return learner.set_params(kernel=family.kernel()), reserve * family.reserve()
