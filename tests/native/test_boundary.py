"""Every bound function refuses an array that would make it misread memory."""

from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import blobs
from scipy import sparse

from widemargin import SVC, native
from widemargin.engines.cpu.layouts import native_points

N, D = 12, 5
GAUSSIAN = [3, 0.5, 0, 0, -1]


class Free:
    """An array whose length no other argument fixes."""

    def __init__(self, array):
        self.array = array


class Counts(Free):
    """Integers that index nothing."""


class Roomy(Free):
    """An array that may be longer than is used."""


class Keys(Roomy):
    """The same, of integers that index nothing."""


class Result(Free):
    """An array of any size, which is only written."""


class Hashes(Free):
    """Any number of any integers."""


def calls():
    """A valid call of each bound function, on new objects: its name, and the function with its arguments."""
    core, rng = native.core(), np.random.default_rng(0)
    X, ids, one = rng.standard_normal((N, D)), np.arange(N), np.zeros(1, np.int64)
    csr, span, count = sparse.csr_array(X), np.array([0, N]), Counts(np.array([4]))
    values, columns, starts, kernel = (
        Roomy(csr.data),
        Roomy(csr.indices),
        Free(csr.indptr),
        np.array([GAUSSIAN]),
    )
    v, w, codes = (lambda n=N: np.ones(n)), np.zeros(D + 1), np.zeros(N, np.int8)
    labels, images, limits = ids % 2, rng.random((2, 4, 4)), (0.1, 3.0, 0)
    points, rows, sparse_rows = core.Points(X), core.LinearRows(X, 1.0), (values, columns, starts, D, 1.0)
    cubic = points, 3, 0.5, 1.0, span, ids, v(), 1
    table = {
        "Points": (lambda *parts: core.Points(*parts).squared_norms(None, 1), values, columns, starts, D),
        "squared_norms": (points.squared_norms, v(D), 1),
        "sort_short_rows": (
            core.sort_short_rows,
            Roomy(csr.data.copy()),
            Keys(csr.indices.copy()),
            starts,
            1,
        ),
        "absolute_sums": (core.absolute_sums, points, v(D), 1),
        "Monomials": (core.Monomials, *cubic),
        "add_to of monomials": (core.Monomials(*cubic).add_to, np.zeros((1, N)), points, 1),
        "count_votes": (core.count_votes, Counts(np.zeros((1, 3, N), np.int32)), v(3 * N)),
        "sum_scores": (core.sum_scores, np.zeros((1, 3, N)), v(3 * N)),
        "find_worst_scores": (core.find_worst_scores, np.zeros((1, 3, N)), v(3 * N)),
        "store_block": (core.store_block, Roomy(np.eye(N)), 0, ids[:D], points, 1),
        "mirror_rows": (core.mirror_rows, Roomy(np.eye(N)), 1, Free(ids), 1),
        "leave_out": (
            *(
                core.leave_out,
                Roomy(np.eye(N)),
                Counts(ids),
                Free(ids),
                v(),
                codes + 2,
                v(),
                v(),
                np.ones((N, 3)),
            ),
            *(0, 1000, 1),
        ),
        "test_mercer": (core.test_mercer, np.eye(N), 1e-6),
        "duplicates": (core.duplicates, points, Free(ids), Counts(labels), v(), 1),
        "paired_keys": (core.paired_keys, Hashes(ids), Hashes(ids)),
        "make_feasible": (core.make_feasible, v(), span, -v(), v(), 1, codes, codes + 1, v(2), 1),
        "warp": (core.warp, images, np.ones((2, 6)), images.copy(), 1),
        "gradient_histograms": (core.gradient_histograms, images, *np.ones((2, 4, 2)), 3, v(24), 1),
        "shapley_of_products": (
            *(
                core.shapley_of_products,
                Free(X),
                X,
                v(),
                np.array([0, 2, D]),
                0,
                v(3),
                v(3),
                v(2) / 2,
                1,
                1e-9,
            ),
            *(np.zeros((N, 2, 2)), 1),
        ),
        "LinearRows": (core.LinearRows, *sparse_rows),
        "scores": (rows.scores, ids, w, v(), 1),
        "combine": (rows.combine, ids, v(), False, w, 1),
        "project": (rows.project, ids, v(), w, w.copy(), 1),
        "squared_norms of rows": (rows.squared_norms, v(), 1),
        "gather": (rows.gather, ids, v(), np.zeros((N, D + 1)), 1),
        "outer_products": (core.LinearRows(*plain(sparse_rows)).outer_products, ids, v(), np.eye(D + 1), 1),
        "format_libsvm": (native.portable().format_libsvm, X, csr.data, Counts(csr.indices), csr.indptr, 0),
        "parse_cells": (
            lambda offsets, content, out: native.portable().parse_cells([(offsets, content)], [], out),
            *(np.arange(N + 1), np.full(N, ord("7"), np.uint8), v()[None]),
        ),
    }
    B, W, scalars = np.zeros((N, 2)), np.zeros((2, D + 1)), (v(4), np.zeros((N, 2)))
    gram, counters = core.LinearRows(np.eye(N), 0.0), (0, 0, 1.0, 0.0)
    bundle = (
        rows,
        Counts(np.ones(N, np.int32)),
        v(),
        v(4),
        True,
        False,
        np.zeros((N, 16), np.float32),
        v(16),
    )
    for name, arguments in {
        "descend_box": (rows, np.ones((N, 5)), 0.0, False, 1.0, v(), w, *limits),
        "descend_crammer_singer": (rows, labels, v(), v(), False, 1.0, B, W, *limits),
        "descend_bags": (rows, span, v(), v(1), False, v(), w, *limits),
        "descend_lasso": (rows, v(), v(), v(), v(), *limits),
        "descend_softmax_lasso": (rows, ids, labels, Roomy(np.ones((2, D))), v(D), v(), v(), v(), *limits),
        "softmax_gradient": (rows, labels, 2, v(), *np.zeros((2, 1, D + 1, 16), np.float32), 1),
        "project_crammer_singer": (labels, v(), B),
        "newton_box": (rows, v(), -v(), v(), v(), 0.0, 1.0, 1.0, 10.0, False, False, 1, v(), w, *limits),
        "newton_logistic": (rows, v(), False, True, 1, v(), w, *limits),
        "newton_path": (rows, v(), v(), v(2), False, 1, W, *limits[:2]),
        "descend_bundle": (*bundle, v(), 1.0, *limits),
        "measure_bundle": (*bundle, W, v(4)),
        "perceptron": (rows, False, ids, v(), w, v()),
        "orders": (None, Result(np.zeros((2, N), np.int64))),
        "subgradient_plan": (Roomy(v()), ids, 1, 1.0, True, counters, np.ones((N, 4))),
        "subgradient_on_gram": (gram, ids, v(), v(N + 1), v(), 1, v(), np.ones((N, 4)), 1.0, *scalars),
        "subgradient_on_rows": (
            *(rows, v(), v(), 1, 1.0, 1.0, None, 0, counters, w, w.copy(), v(1), v(4), v()),
            *(0.0, 1.0, 1.1, v(1), Free(v(3)), 1),
        ),
    }.items():
        table[f"linear_{name}"] = getattr(core, f"linear_{name}"), *arguments
    for bits, dtype in ("32", np.float32), ("64", np.float64):
        names = "Tiles", "KernelCache", "DualState", "PackedExpansion", "solve_given", "solve_crammer_singer"
        of = SimpleNamespace(**{name: getattr(core, name + bits) for name in names})
        layout = (
            points,
            "dense",
            np.zeros(D),
            0.0,
            "real",
            kernel,
            v(D),
            np.inf,
            np.inf,
            True,
            1 << 20,
            1 << 20,
        )
        tiles, K, out = of.Tiles(*layout), np.eye(N, dtype=dtype), np.zeros((N, 64), dtype)
        blocks, weights = (
            (tiles, ids, span, 1 << 20, True, False, 1),
            (tiles, Roomy(ids), span, ids, v(), True, 1),
        )
        variables = ids, -v(), v(), v(), 0 * v(), -v(), codes, codes + 1
        opening = of.KernelCache(*blocks), one[None], *variables, 1, False, 1 << 20, 1
        state, sets, crammer_singer = (
            of.DualState(*opening),
            (one, span, ids),
            (*np.zeros((2, 2, N)), v(2), v(2)),
        )
        few_rows = getattr(core, "FewRowExpansion" + bits)
        symmetric = getattr(core, "SymmetricProduct" + bits)
        if bits == "32":
            table["solve_by_blocks"] = (core.solve_by_blocks, state, *sets, v(1), count, 1.0, True)
            rough = of.Tiles(*layout), 8, 0, span, ids, v(), 1, 1
            table["RoughExpansion"] = (core.RoughExpansion, *rough)
            table["describe"] = (core.RoughExpansion(*rough).describe, v(), v())
            sums = np.zeros((1, N)), v(), v(), points, 1
            table["add_to of rough sums"] = (core.RoughExpansion(*rough).add_to, *sums)
        for name, call in {
            "Tiles": (of.Tiles, *layout),
            "matrix_tiles": (getattr(core, "matrix_tiles" + bits), core.Points(K), Counts(ids), v()),
            "set_kernel": (tiles.set_kernel, kernel),
            "gram of tiles": (tiles.gram, ids, out, 1),
            "add_to of a symmetric product": (
                symmetric(tiles, ids, 1 << 20, True).add_to,
                *np.ones((2, N)),
                1,
            ),
            "SymmetricProduct": (symmetric, tiles, Free(ids), 1 << 20, True),
            "PackedExpansion": (of.PackedExpansion, *weights),
            "add_to": (of.PackedExpansion(*plain(weights)).add_to, np.zeros((1, N)), points, ids, 1),
            "FewRowExpansion": (few_rows, tiles, span, ids, v(), 1),
            "add_to of few rows": (few_rows(tiles, span, ids, v(), 1).add_to, np.zeros((1, N)), points, 1),
            "KernelCache": (of.KernelCache, *blocks),
            "DualState": (of.DualState, *opening),
            "select_working_sets": (core.select_working_sets, state, one, count, count, count),
            "solve": (core.solve, state, *sets, v(1), count, 1.0),
            "move": (core.move, state, *sets, v()),
            "add_remote_rows": (core.add_remote_rows, state, *sets, v(), points, N, True),
            "gradient_at": (core.gradient_at, state, *sets),
            "measure": (core.measure, state, one, v(), v(2), v(1)),
            "gram": (core.gram, state, 0, ids, out),
            "shrink": (core.shrink, state, one, count, count),
            "unshrink": (core.unshrink, state, Free(one), False),
            "screen": (core.screen, state, one, v(1)),
            "retire": (core.retire, state, Free(one)),
            "aim_at_gap": (core.aim_at_gap, of.DualState(*opening[:5], None, *opening[6:]), v(), 0.005),
            "solve_given": (
                of.solve_given,
                K,
                0 * v(),
                v(),
                -v(),
                v(),
                v(),
                codes,
                codes + 1,
                1,
                0.1,
                9,
                1.0,
            ),
            "solve_crammer_singer": (
                of.solve_crammer_singer,
                K,
                labels,
                v(),
                v(),
                *crammer_singer,
                1.0,
                0.0,
                1.0,
                0.1,
                0.1,
                9,
                1.0,
            ),
        }.items():
            table[name + bits] = call
    return table


def plain(arguments):
    return [each.array if isinstance(each, Free) else each for each in arguments]


def faulty(argument):
    """What must be refused in an argument's place."""
    array = plain([argument])[0]
    if not isinstance(array, np.ndarray):
        return
    yield np.full(array.shape, "text")
    if type(argument) in (Result, Hashes):
        return
    if type(argument) is not Free:
        yield array[:-1]
    if type(argument) not in (Free, Roomy, Keys):
        yield np.concatenate([array, array[:1]])
    if array.dtype in (np.int32, np.int64) and type(argument) not in (Counts, Keys):
        for place in 0, -1:
            for index in -1, 1000, np.iinfo(array.dtype).max:
                wrong = array.copy()
                wrong.flat[place] = index
                yield wrong


def unusual(array):
    """What may be converted, or refused."""
    shifted = np.zeros(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    shifted[...] = array
    types = np.float16, np.int8, np.uint64, bool, array.dtype.newbyteorder()
    with np.errstate(all="ignore"):
        others = [array.astype(dtype) for dtype in types]
    return (
        *others,
        shifted,
        array.repeat(2, 0)[::2],
        array[None],
        array.ravel(),
        array[:0],
        array.ravel()[0, ...],
    )


def test_the_calls_here_cover_every_function_that_takes_an_array():
    core, covered = native.core(), {name.split()[0].rstrip("2346") for name in calls()}
    owners = [core, native.portable(), *(each for each in vars(core).values() if isinstance(each, type))]
    for owner in owners:
        for name, function in vars(owner).items():
            if callable(function) and "ndarray" in (function.__doc__ or "").partition("->")[0]:
                assert (owner.__name__ if name == "__init__" else name).rstrip("2346") in covered


@pytest.mark.parametrize("name", calls())
def test_a_wrong_size_or_index_is_refused(name):
    function, *arguments = calls()[name]
    for at, argument in enumerate(arguments):
        for wrong in faulty(argument):
            with pytest.raises((ValueError, TypeError)):
                function(*plain([*arguments[:at], wrong, *arguments[at + 1 :]]))
    function(*plain(arguments))


@pytest.mark.parametrize("name", calls())
def test_the_core_still_works_after_arrays_of_any_type_and_shape(name):
    """The sanitisers are the judges of what is accepted."""
    function, *arguments = plain(calls()[name])
    refused = 0
    for at, argument in enumerate(arguments):
        for other in unusual(argument) if isinstance(argument, np.ndarray) else ():
            try:
                function(*arguments[:at], other, *arguments[at + 1 :])
            except (ValueError, TypeError):
                refused += 1
    assert refused or name[:-2] in ("unshrink", "retire", "SymmetricProduct")


def test_a_qp_named_twice_or_a_set_out_of_order_is_refused():
    retire, state, one = plain(calls()["retire64"])
    with pytest.raises(ValueError, match="named twice"):
        retire(state, np.r_[one, one])
    with pytest.raises(ValueError, match="ascending order"):
        native.core().gradient_at(state, one, np.array([0, 2]), np.array([1, 0]))


@pytest.mark.parametrize("kinds", [[], [5], [3, 3], [3, 6, 3], [14], [np.nan]], ids=str)
def test_a_malformed_kernel_is_refused(kinds):
    with pytest.raises(ValueError, match="kernel"):
        calls()["set_kernel64"][0](np.array([[kind, 1.0, 0, 0, -1] for kind in kinds]))


@pytest.mark.parametrize("form", [np.asarray, np.asfortranarray, sparse.csr_array, sparse.csc_array])
@pytest.mark.parametrize("dtype", [np.float16, np.int8, bool, np.longdouble, ">f8"], ids=str)
def test_points_of_any_real_type_are_converted(dtype, form):
    X = (np.arange(60).reshape(N, D) % 7).astype(dtype)
    given = form(X.astype(float))
    if sparse.issparse(given):
        given.data = given.data.astype(dtype)
    else:
        given = given.astype(dtype)
    assert_array_equal(native_points(given).squared_norms(None, 1), np.square(X.astype(float)).sum(axis=1))


def test_a_model_with_altered_support_vectors_uses_or_refuses_them():
    X, y = blobs(200, 40)
    model = SVC().fit(X, y)
    vectors = model.support_vectors_.astype(np.float16)
    model.support_vectors_ = vectors.astype(np.float64)
    expected = model.decision_function(X)
    model.support_vectors_ = vectors
    assert_allclose(model.decision_function(X), expected, atol=1e-12)
    for wrong in vectors[:, :7], np.tile(vectors, 2), vectors[:, :, None]:
        model.support_vectors_ = wrong
        with pytest.raises(ValueError, match=r"features|matrix|altered|support_vectors_"):
            model.decision_function(X)
