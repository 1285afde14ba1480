"""Points dealt out to a Dask cluster, a run of rows to each worker, and dealt again when a worker is lost."""

import pickle
import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np

from widemargin._arrays import Floats, Indices, Matrix
from widemargin.engines.array.values import joined
from widemargin.engines.dask.shard import Shard
from widemargin.engines.qps import offsets_of
from widemargin.engines.remote import Moments, RemotePoints

_T = TypeVar("_T")
# A dead worker never answers, so the scheduler is asked this often whether an awaited worker still lives.
_SECONDS_BETWEEN_WORKER_CHECKS = 0.5
# One step of a fit may lose workers this many times. More means that the step itself kills them.
_MOST_WORKER_LOSSES = 4
# So many rows of a Dask array are compared after it has been computed again. A new order moves most rows.
_WITNESS_ROWS = 32
# A sum that is computed again may differ by this share of its size, from the order of its terms.
_ROUNDING = 1e-5


class _Lost(Exception):
    """A worker has gone, and its shard with it."""


def current_client() -> Any:
    try:
        from distributed import get_client, secede
    except ImportError as error:
        raise ImportError(
            'distributed=True needs dask.distributed: pip install "dask[array,distributed]"'
        ) from error
    try:
        client = get_client()
    except ValueError as error:
        raise RuntimeError(
            "distributed=True runs on the current Dask client, and there is none. "
            "Create one first: client = dask.distributed.Client(...)."
        ) from error
    if client.asynchronous:
        raise RuntimeError("distributed=True needs a blocking Dask client, not Client(asynchronous=True).")
    # A fit inside a task gives up its worker's thread, or the tasks that it waits for might never get one.
    # Outside a task there is no thread to give up, and a second fit has given it up already.
    with suppress(ValueError, AttributeError, KeyError):
        secede()  # type: ignore[no-untyped-call]
    return client


class ShardedPoints(RemotePoints):
    """``X`` is a checked matrix, or a Dask array of such blocks with known heights and whole rows.

    Attributes
    ----------
    edges
        Shard ``s`` has the rows from ``edges[s]`` up to ``edges[s + 1]``.
    deals
        How often the rows have been dealt. Whatever was built on the shards of an earlier deal is gone.
    traffic
        The bytes of all requests and answers so far, apart from the rows that were dealt.
    """

    def __init__(self, X: Matrix) -> None:
        self._X, self.shape, self._client = X, X.shape, current_client()
        self.edges, self.deals, self.traffic = np.zeros(1, dtype=np.int64), 0, 0
        self._workers: list[str] = []
        self._actors: list[Any] = []
        self._futures: list[Any] = []
        self._witnesses: Matrix = None
        self._restore_client: Callable[[], Any] = lambda: None

    @property
    def n_shards(self) -> int:
        return len(self.edges) - 1

    def surviving(self, step: Callable[[], _T]) -> _T:
        """Run a step that asks the shards. If one is lost, deal the rows to those left, and repeat."""
        for _ in range(_MOST_WORKER_LOSSES):
            try:
                if not self._actors:
                    self._deal()
                return step()
            except _Lost as error:
                cause = error.__cause__
                self.release()
        raise RuntimeError(
            f"Dask workers were lost {_MOST_WORKER_LOSSES} times in one step of the fit. If they run out of "
            "memory, lower cache_size or add workers."
        ) from cause

    def release(self) -> None:
        """Let the workers drop everything. The next step, if there is one, deals the rows again."""
        futures, self._actors, self._futures = self._futures, [], []
        self._restore_client()
        # Dropping the futures is not enough: a traceback may refer to them, and the client keeps a task's.
        if futures and self._client.status == "running":
            self._client.cancel(futures)

    def ask(self, method: str, *arguments: Any) -> list[Any]:
        """Every shard's answer to the same request."""
        return self._exchange([pickle.dumps((method, arguments), pickle.HIGHEST_PROTOCOL)] * self.n_shards)

    def ask_each(self, method: str, arguments: Callable[[int], tuple[Any, ...]]) -> list[Any]:
        """Every shard's answer to a request of its own."""
        shards = range(self.n_shards)
        return self._exchange(pickle.dumps((method, arguments(s)), pickle.HIGHEST_PROTOCOL) for s in shards)

    def held_by(self, shard: int, points: Indices) -> Indices:
        """The positions of the points that a shard holds."""
        return np.flatnonzero((self.edges[shard] <= points) & (points < self.edges[shard + 1]))

    def fetch(self, points: Indices) -> Matrix:
        """Some rows, as part of a step."""
        held = [self.held_by(s, points) for s in range(self.n_shards)]
        rows = joined(*self.ask_each("rows", lambda s: (points[held[s]],)))
        return rows if (np.diff(points) >= 0).all() else rows[np.argsort(np.concatenate(held))]

    def __getitem__(self, rows: Any) -> Matrix:
        return self.surviving(lambda: self.fetch(np.asarray(rows, dtype=np.int64)))

    def moments(self, shares: Floats) -> Moments:
        parts = self.surviving(
            lambda: self.ask_each("moments", lambda s: (np.split(shares, self.edges[1:])[s],))
        )
        (means, spreads), weights = np.array(parts).T, np.add.reduceat(shares, self.edges[:-1])
        with np.errstate(all="ignore"):
            mean = weights @ means
            between = self.shape[1] * np.square(means - mean) * (weights > 0)
            return Moments(mean, weights @ (spreads + between))

    def min(self) -> float:
        return float(np.min(self.surviving(lambda: self.ask("extremes"))))

    def max(self) -> float:
        return float(np.max(self.surviving(lambda: self.ask("extremes"))))

    def _exchange(self, requests: Any) -> list[Any]:
        pending = []
        for actor, request in zip(self._actors, requests, strict=True):
            self.traffic += len(request)
            try:
                pending.append(actor.answer(request))
            except RuntimeError as error:
                raise _Lost from error
        answers = []
        for future in pending:
            try:
                answers.append(self._await(future, future.result))
            except (OSError, KeyError) as error:  # the connection, or the actor, is gone
                raise _Lost from error
            self.traffic += len(answers[-1])
        results = [pickle.loads(answer) for answer in answers]
        for _, failure in results:
            if failure is not None:
                raise failure
        return [result for result, _ in results]

    def _await(self, future: Any, outcome: Callable[..., Any]) -> Any:
        """Call ``outcome``, a method of ``future`` that waits for it, unless a worker is lost first."""
        while True:
            try:
                return outcome(timeout=_SECONDS_BETWEEN_WORKER_CHECKS)
            except TimeoutError:
                if not self._client.nthreads().keys() >= set(self._workers):
                    raise _Lost from None
                if future.done():
                    return outcome()

    def _live_workers(self) -> list[str]:
        from dask import config
        from dask.utils import parse_timedelta

        if not self._client.nthreads():
            patience = parse_timedelta(config.get("distributed.comm.timeouts.connect"))
            try:
                self._client.wait_for_workers(1, timeout=patience)
            except TimeoutError as error:
                raise RuntimeError(f"The Dask cluster has had no worker for {patience:g} seconds.") from error
        return sorted(self._client.nthreads())

    def _deal(self) -> None:
        n = self.shape[0]
        self._workers = self._live_workers()[:n]
        if not self._workers:
            raise _Lost
        self.edges, self.deals = np.arange(len(self._workers) + 1) * n // len(self._workers), self.deals + 1
        # The scheduler relays requests slowly, and workers on this machine are sure to be in reach.
        local = all("//127.0.0.1:" in worker for worker in self._workers)
        if self._client.direct_to_workers is None and local:
            self._client.direct_to_workers = True
            self._restore_client = weakref.finalize(self, setattr, self._client, "direct_to_workers", None)
        runs = list(zip(pairwise(self.edges.tolist()), self._workers, strict=True))
        if lazy := hasattr(self._X, "to_delayed"):
            starts = offsets_of(self._X.chunks[0])
            blocks = self._client.compute(list(self._X.to_delayed().flat))
        else:
            starts, blocks = self.edges, [self._scatter(self._X[slice(*run)], worker) for run, worker in runs]
        self._futures = [
            self._client.submit(
                Shard, run[0], *_cuts(run, starts.tolist(), blocks), actor=True, workers=[worker], pure=False
            )
            for run, worker in runs
        ]
        del blocks
        try:
            # A timeout during a fetch can spoil the client's later fetches, and `exception` fetches nothing.
            for future in self._futures:
                self._await(future, future.exception)
            self._actors = [future.result() for future in self._futures]
        except BaseException as error:
            self.release()
            if not isinstance(error, CancelledError):
                raise
            if not lazy:
                raise _Lost from error
            raise RuntimeError(
                "Blocks of X were lost with a worker, and Dask cannot compute them again. Make the array "
                "from files or other tasks, not from scattered data."
            ) from error
        if lazy:
            self._check_rows_are_the_same()

    def _check_rows_are_the_same(self) -> None:
        """The labels and the coefficients belong to the rows of the first deal."""
        rows = self.fetch(np.linspace(0, self.shape[0] - 1, _WITNESS_ROWS).astype(np.int64))
        if self._witnesses is None:
            self._witnesses = rows
        elif abs(rows - self._witnesses).max() > _ROUNDING * abs(rows).max():
            self.release()
            raise RuntimeError(
                "A worker was lost, and Dask computed other rows of X in place of its own, as it does after "
                "a shuffle. Write the shuffled data to files, and fit on those."
            )

    def _scatter(self, rows: Matrix, worker: str) -> Any:
        try:
            return self._client.scatter([rows], workers=[worker], hash=False)[0]
        except OSError as error:
            raise _Lost from error


def _cuts(run: tuple[int, int], starts: list[int], blocks: Sequence[Any]) -> tuple[Any, ...]:
    """The cuts that make up a run of rows, followed by the blocks that they are from."""
    cuts = [(max(run[0], start) - start, min(run[1], stop) - start) for start, stop in pairwise(starts)]
    used = [k for k, (start, stop) in enumerate(cuts) if start < stop]
    return [cuts[k] for k in used], *(blocks[k] for k in used)
