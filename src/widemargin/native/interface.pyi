"""The types of the extension modules. A test holds each signature here to its binding.

`Core` and `Portable` stand for the modules themselves. The classes that end in 32 and 64 differ only in the
precision of their kernel values, so one class here stands for both. The C++ documents each function.
"""

from collections.abc import Sequence
from typing import Any, TypeAlias, overload

from numpy.typing import NDArray

from widemargin._arrays import Floats, Indices

_Array: TypeAlias = NDArray[Any]
# The passes or steps that were taken, and the violation that is left.
_Progress: TypeAlias = tuple[float, float]

class Points:
    @overload
    def __init__(self, values: _Array, /) -> None: ...
    @overload
    def __init__(self, values: _Array, columns: _Array, starts: _Array, width: int, /) -> None: ...
    def on_grid(self, step: float, least: float, greatest: float, most: float, threads: int, /) -> bool: ...
    def is_sound(self, threads: int, /) -> bool: ...
    def sums(self, threads: int, /) -> Floats: ...
    def squared_norms(self, centre: Floats | None, threads: int) -> Floats: ...

class Tiles:
    def __init__(
        self,
        points: Points,
        layout: str,
        centre: Floats,
        step: float,
        encoding: str,
        kernel: Floats,
        scales: Floats,
        safe_norms: float,
        near: float,
        cached: bool,
        row_room: int,
        column_room: int,
    ) -> None: ...
    def set_kernel(self, kernel: Floats, /) -> None: ...
    def gram(self, ids: Indices, out: _Array, threads: int, /) -> None: ...

class SymmetricProduct:
    def __init__(self, tiles: Tiles, ids: Indices, room: int, coarse: bool, /) -> None: ...
    def add_to(self, weights: Floats, out: Floats, threads: int, /) -> None: ...

class PackedExpansion:
    def __init__(
        self,
        tiles: Tiles,
        ids: Indices,
        starts: Indices,
        columns: Indices,
        weights: Floats,
        keep: bool,
        threads: int,
        /,
    ) -> None: ...
    def add_to(self, out: Floats, queries: Points, ids: Indices | None, threads: int, /) -> None: ...

class FewRowExpansion:
    def __init__(
        self, tiles: Tiles, starts: Indices, columns: Indices, weights: Floats, threads: int, /
    ) -> None: ...
    def add_to(self, out: Floats, queries: Points, threads: int, /) -> None: ...

class RoughExpansion:
    def __init__(
        self,
        tiles: Tiles,
        bits: int,
        seed: int,
        starts: Indices,
        columns: Indices,
        weights: Floats,
        functions: int,
        threads: int,
        /,
    ) -> None: ...
    def describe(self, steps: Floats, norms: Floats, /) -> None: ...
    def add_to(self, out: Floats, steps: Floats, norms: Floats, queries: Points, threads: int, /) -> None: ...

class Monomials:
    def __init__(
        self,
        points: Points,
        degree: int,
        gamma: float,
        coef0: float,
        starts: Indices,
        columns: Indices,
        weights: Floats,
        threads: int,
        /,
    ) -> None: ...
    def add_to(self, out: Floats, queries: Points, threads: int, /) -> None: ...

class KernelCache:
    def __init__(
        self,
        tiles: Tiles,
        points: Indices,
        offsets: Indices,
        room: int,
        caching: bool,
        keeps_dots: bool,
        threads: int,
    ) -> None: ...
    @property
    def computed(self) -> int: ...
    def forget_classes(self) -> None: ...
    def largest_pair(self) -> int: ...
    def capacity(self) -> int: ...

class DualState:
    def __init__(
        self,
        cache: KernelCache,
        members: Indices,
        points: Indices,
        lower: Floats,
        upper: Floats,
        diagonal: Floats | None,
        beta: Floats,
        gradient: Floats,
        group: _Array | None,
        signs: _Array | None,
        sums: int,
        through_weights: bool,
        gram_budget: int,
        threads: int,
    ) -> None: ...

class LinearRows:
    @overload
    def __init__(self, values: _Array, constant: float, /) -> None: ...
    @overload
    def __init__(
        self, values: _Array, indices: _Array, offsets: _Array, columns: int, constant: float, /
    ) -> None: ...
    def cancel(self) -> None: ...
    def set_constant(self, constant: float, /) -> None: ...
    def visits(self) -> int: ...
    def cancel_with(self, source: LinearRows, /) -> None: ...
    def check(self) -> None: ...
    def find_shortcuts(self) -> None: ...
    def scores(self, rows: Indices, weights: Floats, out: Floats, threads: int, /) -> None: ...
    def combine(
        self, rows: Indices, factors: Floats, squared: bool, out: Floats, threads: int, /
    ) -> None: ...
    def squared_norms(self, out: Floats, threads: int, /) -> None: ...
    def repeats_columns(self, threads: int, /) -> bool: ...
    def project(
        self, rows: Indices, factors: Floats, vector: Floats, out: Floats, threads: int, /
    ) -> None: ...
    def gather(self, rows: Indices, factors: Floats, out: _Array, threads: int, /) -> None: ...
    def outer_products(self, rows: Indices, factors: Floats, out: Floats, threads: int, /) -> None: ...

_Points: TypeAlias = Points
_LinearRows: TypeAlias = LinearRows

class Core:
    STRIP: int
    HAS_DOT_PRODUCTS: bool
    HAS_SPARE_ADDERS: bool
    Points: type[_Points]
    LinearRows: type[_LinearRows]
    Tiles32: type[Tiles]
    Tiles64: type[Tiles]
    SymmetricProduct32: type[SymmetricProduct]
    SymmetricProduct64: type[SymmetricProduct]
    PackedExpansion32: type[PackedExpansion]
    PackedExpansion64: type[PackedExpansion]
    FewRowExpansion32: type[FewRowExpansion]
    FewRowExpansion64: type[FewRowExpansion]
    RoughExpansion: type[RoughExpansion]
    Monomials: type[Monomials]
    KernelCache32: type[KernelCache]
    KernelCache64: type[KernelCache]
    DualState32: type[DualState]
    DualState64: type[DualState]

    def rounding_pays(self, bits: int, /) -> bool: ...
    def parallel_seconds(self) -> float: ...
    def set_deadline(self, seconds: float, /) -> None: ...
    def sort_short_rows(self, values: _Array, columns: _Array, offsets: _Array, threads: int, /) -> None: ...
    def absolute_sums(self, points: _Points, centre: Floats | None, threads: int) -> Floats: ...
    def duplicates(
        self, points: _Points, rows: Indices, kinds: Indices, weights: Floats, threads: int, /
    ) -> tuple[Indices, Floats, Floats]: ...
    def row_hashes(self, points: _Points, threads: int, /) -> Indices: ...
    def paired_keys(self, wanted: Indices, keys: Indices, /) -> Indices: ...

    # predict/
    def count_votes(self, totals: _Array, scores: Floats, /) -> None: ...
    sum_scores = count_votes
    find_worst_scores = count_votes

    # matrix/
    def matrix_tiles32(self, matrix: _Points, slots: Indices, diagonal: Floats, /) -> Tiles: ...
    matrix_tiles64 = matrix_tiles32
    def store_block(
        self, matrix: _Array, first: int, columns: Indices, block: _Points, threads: int, /
    ) -> bool: ...
    def mirror_rows(self, matrix: _Array, first: int, points: Indices, threads: int, /) -> None: ...
    def leave_out(
        self,
        tableau: Floats,
        places: Indices,
        points: Indices,
        beta: Floats,
        states: _Array,
        below: Floats,
        above: Floats,
        widths: Floats,
        least_free: int,
        room: int,
        threads: int,
    ) -> Floats: ...
    def test_mercer(self, K: Floats, rounding: float, /) -> tuple[bool, bool]: ...

    # dual/
    def make_feasible(
        self,
        beta: Floats,
        offsets: Indices,
        lower: Floats,
        upper: Floats,
        sums: int,
        group: _Array | None,
        signs: _Array | None,
        totals: Floats | None,
        threads: int,
    ) -> None: ...
    def select_working_sets(
        self, state: DualState, which: Indices, bound: Indices, free: Indices, sample: Indices, /
    ) -> tuple[Indices, Indices, Floats, Floats, Indices]: ...
    def solve(
        self,
        state: DualState,
        which: Indices,
        offsets: Indices,
        variables: Indices,
        tolerance: Floats,
        most_steps: Indices,
        seconds: float,
        /,
    ) -> tuple[Floats, Indices]: ...
    def solve_by_blocks(
        self,
        state: DualState,
        which: Indices,
        offsets: Indices,
        variables: Indices,
        tolerance: Floats,
        most_steps: Indices,
        seconds: float,
        method: int,
        /,
    ) -> tuple[Floats, Indices]: ...
    def move(
        self, state: DualState, which: Indices, offsets: Indices, variables: Indices, beta: Floats, /
    ) -> Floats: ...
    def add_remote_rows(
        self,
        state: DualState,
        which: Indices,
        offsets: Indices,
        rows: Indices,
        weights: Floats,
        remote_rows: _Points,
        first: int,
        keep: bool,
        /,
    ) -> None: ...
    def gradient_at(
        self, state: DualState, which: Indices, offsets: Indices, variables: Indices, /
    ) -> Floats: ...
    def measure(
        self, state: DualState, which: Indices, linear: Floats, multipliers: Floats, caps: Floats, /
    ) -> Floats: ...
    def gram(self, state: DualState, qp: int, positions: Indices, out: _Array, /) -> None: ...
    def shrink(self, state: DualState, which: Indices, bound: Indices, sample: Indices, /) -> None: ...
    def unshrink(self, state: DualState, which: Indices, on_shard: bool, /) -> None: ...
    def screen(self, state: DualState, which: Indices, error: Floats, /) -> Indices: ...
    def retire(self, state: DualState, which: Indices, /) -> None: ...
    def share_classes(self, state: DualState, again: bool, /) -> int: ...
    def aim_at_gap(self, state: DualState, linear: Floats, share: float) -> None: ...
    def solve_given32(
        self,
        gram: _Array,
        beta: Floats,
        gradient: Floats,
        lower: Floats,
        upper: Floats,
        diagonal: Floats,
        group: _Array,
        signs: _Array,
        sums: int,
        tolerance: float,
        most_steps: int,
        seconds: float,
    ) -> int: ...
    solve_given64 = solve_given32

    # qp/
    def solve_crammer_singer32(
        self,
        gram: _Array,
        labels: Indices,
        limits: Floats,
        diagonal: Floats,
        B: Floats,
        scores: Floats,
        intercepts: Floats,
        sums: Floats,
        rho: float,
        sigma: float,
        target: float,
        tolerance: float,
        most_drift: float,
        most_steps: int,
        seconds: float,
    ) -> int: ...
    solve_crammer_singer64 = solve_crammer_singer32

    # linear/
    def linear_descend_box(
        self,
        rows: _LinearRows,
        terms: Floats,
        epsilon: float,
        free_intercept: bool,
        share: float,
        coefficients: Floats,
        weights: Floats,
        tolerance: float,
        passes: float,
        seed: int,
    ) -> _Progress: ...
    def linear_descend_crammer_singer(
        self,
        rows: _LinearRows,
        labels: Indices,
        caps: Floats,
        norms: Floats,
        free_intercept: bool,
        share: float,
        coefficients: Floats,
        weights: Floats,
        tolerance: float,
        passes: float,
        seed: int,
    ) -> _Progress: ...
    def linear_descend_bags(
        self,
        rows: _LinearRows,
        offsets: Indices,
        signs: Floats,
        caps: Floats,
        free_intercept: bool,
        coefficients: Floats,
        weights: Floats,
        tolerance: float,
        passes: float,
        seed: int,
    ) -> _Progress: ...
    def linear_descend_lasso(
        self,
        rows: _LinearRows,
        gradient: Floats,
        penalties: Floats,
        norms: Floats,
        weights: Floats,
        tolerance: float,
        passes: float,
        seed: int,
        /,
    ) -> _Progress: ...
    def linear_descend_softmax_lasso(
        self,
        rows: _LinearRows,
        features: Indices,
        classes: Indices,
        shares: Floats,
        totals: Floats,
        gradient: Floats,
        penalties: Floats,
        weights: Floats,
        tolerance: float,
        passes: float,
        seed: int,
        /,
    ) -> _Progress: ...
    def linear_softmax_gradient(
        self,
        rows: _LinearRows,
        labels: Indices,
        classes: int,
        costs: Floats,
        weights: _Array,
        gradient: _Array,
        threads: int,
        /,
    ) -> float: ...
    def linear_descend_bundle(
        self,
        rows: _LinearRows,
        members: _Array,
        costs: Floats,
        factors: Floats,
        squared: bool,
        free_intercept: bool,
        coefficients: _Array,
        intercepts: Floats,
        norms: Floats,
        share: float,
        tolerance: float,
        passes: float,
        seed: int,
    ) -> _Progress: ...
    def linear_measure_bundle(
        self,
        rows: _LinearRows,
        members: _Array,
        costs: Floats,
        factors: Floats,
        squared: bool,
        free_intercept: bool,
        coefficients: _Array,
        intercepts: Floats,
        weights: Floats,
        bounds: Floats,
    ) -> None: ...
    def linear_newton_box(
        self,
        rows: _LinearRows,
        targets: Floats,
        lower: Floats,
        upper: Floats,
        diagonal: Floats,
        epsilon: float,
        unit: float,
        sigma: float,
        largest_sigma: float,
        free_intercept: bool,
        l1: bool,
        threads: int,
        coefficients: Floats,
        weights: Floats,
        tolerance: float,
        passes: float,
        seed: int,
    ) -> _Progress: ...
    def linear_newton_path(
        self,
        rows: _LinearRows,
        signs: Floats,
        costs: Floats,
        Cs: Floats,
        free_intercept: bool,
        threads: int,
        weights: Floats,
        tolerance: float,
        most_steps: float,
    ) -> int: ...
    def linear_newton_logistic(
        self,
        rows: _LinearRows,
        signed_costs: Floats,
        free_intercept: bool,
        l1: bool,
        threads: int,
        coefficients: Floats,
        weights: Floats,
        tolerance: float,
        passes: float,
        seed: int,
    ) -> _Progress: ...
    def linear_project_crammer_singer(self, labels: Indices, caps: Floats, values: Floats, /) -> None: ...
    def linear_perceptron(
        self, rows: _LinearRows, is_gram: bool, order: Indices, signs: Floats, state: Floats, steps: Floats, /
    ) -> None: ...
    def linear_orders(self, random: object | None, out: Indices) -> None: ...
    def linear_subgradient_plan(
        self,
        norms: Floats,
        order: Indices,
        batch: int,
        C: float,
        unseen: bool,
        counters: tuple[int, int, float, float],
        plan: Floats,
        /,
    ) -> tuple[tuple[int, int, float, float], float]: ...
    def linear_subgradient_on_gram(
        self,
        rows: _LinearRows,
        order: Indices,
        pulls: Floats,
        state: Floats,
        steps: Floats,
        batch: int,
        norms: Floats,
        plan: Floats,
        intercept_reach: float,
        memory: Floats,
        trace: Floats,
    ) -> None: ...
    def linear_subgradient_on_rows(
        self,
        rows: _LinearRows,
        norms: Floats,
        pulls: Floats,
        batch: int,
        C: float,
        intercept_reach: float,
        random: object | None,
        first: int,
        counters: tuple[int, int, float, float],
        weights: Floats,
        average: Floats,
        average_intercepts: Floats,
        memory: Floats,
        frequencies: Floats,
        tol: float,
        next_dual: float,
        dual_spacing: float,
        duals: Floats,
        objectives: Floats,
        threads: int,
    ) -> tuple[tuple[int, int, float, float], int, float]: ...

    # explain/
    def shapley_of_products(
        self,
        points: Floats,
        vectors: Floats,
        rest: Floats,
        starts: Indices,
        additive: int,
        rates: Floats,
        weights: Floats,
        rules: Floats,
        most_nodes: int,
        tolerance: float,
        out: Floats,
        threads: int,
    ) -> None: ...

    # images/
    def warp(self, images: _Array, maps: Floats, out: _Array, threads: int, /) -> None: ...
    def gradient_histograms(
        self, images: _Array, down: Floats, across: Floats, directions: int, out: _Array, threads: int, /
    ) -> None: ...

class Portable:
    def cpu_level(self) -> int: ...
    def parse_libsvm(
        self, text: bytes, start: int, n_labels: int, first_line: int, /
    ) -> tuple[str | None, tuple[Any, ...]]: ...
    def format_libsvm(
        self, labels: Floats, values: Floats, indices: _Array, offsets: _Array, digits: int, /
    ) -> bytes: ...
    def parse_cells(
        self, columns: Sequence[tuple[_Array, _Array]], gaps: Sequence[str], values: Floats, /
    ) -> list[int]: ...
