"""The array engine against plain formulas, and the native dual state against it."""

import numpy as np
import pytest
from engine_cases import CASES, blobs, random_qps
from sklearn.base import clone

from widemargin import SVC
from widemargin.engines import make_engine
from widemargin.engines.array.engine import ArrayEngine
from widemargin.engines.array.values import FunctionValues
from widemargin.engines.subproblems import _GramTable
from widemargin.kernels import Gaussian

KERNEL = Gaussian(0.2)


@pytest.mark.parametrize("cache_size", [0.002, 10])
@pytest.mark.parametrize("sums", [0, 1, 2])
def test_the_state_keeps_the_true_gradient_and_agrees_with_the_native_one(sums, cache_size):
    random, (X, _) = np.random.default_rng(sums), blobs(90)
    qps, K = random_qps(random, sums), KERNEL(X)
    array, native = (
        engine.open(qps, np.zeros_like(qps.linear), -qps.linear)
        for engine in (ArrayEngine(FunctionValues(X, KERNEL), int(cache_size * 1e6)), make_engine(X, KERNEL))
    )
    for which in map(np.array, ([0, 1, 2, 3], [1, 3], [0, 2], [2], [0, 1, 2, 3])):
        quotas = random.integers(1, 6, (2, len(which)))
        ours, theirs = array.select(which, *quotas), native.select(which, *quotas)
        assert ours.sets.variables.tolist() == theirs.sets.variables.tolist()
        for mine, other in zip(ours[1:], theirs[1:], strict=True):
            np.testing.assert_allclose(mine, other, atol=1e-9)
        limits = np.full(len(which), 1e-9), np.full(len(which), 10_000), 100.0
        beta = array.solve(ours.sets, *limits)[0]
        np.testing.assert_allclose(beta, native.solve(ours.sets, *limits)[0], atol=1e-5)
        # At the optimum the free variables tie, and rounding would decide the next selection.
        free = (qps.lower[ours.sets.variables] < beta) & (beta < qps.upper[ours.sets.variables])
        beta[free] *= random.uniform(0.9, 1, free.sum())
        np.testing.assert_allclose(array.move(ours.sets, beta), native.move(ours.sets, beta), atol=1e-9)
        arguments = which, random.normal(size=(len(which), 2)), np.ones(len(which))
        np.testing.assert_allclose(array.measure(*arguments), native.measure(*arguments), atol=1e-9)
    for span in map(qps.segments.span, range(4)):
        points, beta = qps.segments.points[span], array.beta[span]
        expected = K[np.ix_(points, points)] @ beta + qps.diagonal[span] * beta - qps.linear[span]
        assert beta.any()
        np.testing.assert_allclose(array.gradient()[span], expected, atol=1e-12)


@pytest.mark.parametrize("most", [300, 5000])
def test_a_gram_table_is_right_as_variables_come_and_go(most):
    random, K = np.random.default_rng(0), KERNEL(blobs(900)[0])
    table, computed = _GramTable(np.float64), []

    def block(rows, columns):
        computed.append(len(rows))
        return K[np.ix_(rows, columns)]

    for size in (130, 250, 300, 140, 290, 128):
        variables = np.sort(random.choice(900, size, replace=False))
        for again in (False, True):
            computed.clear()
            slots = table.slots(variables, variables, block, most)
            np.testing.assert_allclose(table.K[np.ix_(slots, slots)], K[np.ix_(variables, variables)])
            assert bool(computed) != again
            assert len(table.K) <= most


@pytest.mark.parametrize("case", ["pairs of sorted classes", "joint", "probabilities", "nu regression"])
def test_a_function_and_a_matrix_give_the_formulas_model(case):
    model, make = CASES[case]
    X, y = make()
    formula = clone(model).set_params(kernel=KERNEL).fit(X, y)
    function = clone(model).set_params(kernel=lambda U, V: KERNEL(U, V)).fit(X, y)
    matrix = clone(model).set_params(kernel="precomputed", cache_size=1).fit(KERNEL(X), y)
    outgrown = clone(function).set_params(cache_size=7e-6 * len(X) ** 2).fit(X, y)
    for fitted, given in ((function, X), (outgrown, X), (matrix, KERNEL(X))):
        np.testing.assert_allclose(fitted.certificate_.dual, formula.certificate_.dual, rtol=1e-3)
        assert np.isclose(fitted.predict(given), formula.predict(X), atol=1e-2).mean() > 0.99


@pytest.mark.parametrize("cache_size", [30, 100])
def test_a_functions_kernel_rows_are_computed_once(cache_size):
    (X, y), asked = blobs(3000, apart=3), []
    model = SVC(kernel=lambda U, V: asked.append(len(U) * len(V)) or KERNEL(U, V), cache_size=cache_size).fit(
        X, y
    )
    assert sum(asked) < 3 * len(model.support_) * len(X)
