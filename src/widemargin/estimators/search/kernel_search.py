"""What `SVCCV` and `SVRCV` share: one engine, whose kernel values serve every candidate and fold."""

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from typing import Any

from widemargin._arrays import Floats, Matrix
from widemargin.engines.base import Engine
from widemargin.estimators.kernel_arguments import named_kernel, resolve_kernel, takes_gamma
from widemargin.estimators.search.base import SearchMixin, counting_unfinished
from widemargin.estimators.search.grid import default_Cs, default_gammas, given_grid
from widemargin.estimators.search.scoring import Responses, Scoring
from widemargin.estimators.search.trials import FitPath, Folds, Grid
from widemargin.fitting.search import FoldModel, Search
from widemargin.native.resources import require_memory
from widemargin.problems.budget import Budget
from widemargin.solvers.formulations.margins import SoftMargin
from widemargin.solvers.formulations.tubes import Tube

# For each variable of each problem of each fold: its place, label, weight and held-out scores.
_BYTES_A_VARIABLE = 64.0

#: From a fold's number and its model to what scorers see of it.
Respond = Callable[[int, FoldModel], Responses]


def require_room(folds: Folds, variables_a_point: int) -> None:
    size = _BYTES_A_VARIABLE * len(folds.splits) * len(folds.y) * variables_a_point
    require_memory(size, f"A search of {len(folds.splits)} folds", "Use fewer folds, or a sample.")


class KernelSearch(SearchMixin):
    def _margin(self, C: float, others: dict[str, float]) -> SoftMargin | Tube:
        raise NotImplementedError

    def _problems(self, folds: Folds, engine: Engine) -> tuple[Search, Respond]:
        raise NotImplementedError

    def _can_share(self) -> bool:
        return True

    def _kernel(self, X: Matrix, gamma: float | None) -> Any:
        if gamma is None:
            return resolve_kernel(self._plain(), X)
        return named_kernel(self.kernel, gamma, self.degree, self.coef0)

    def _kernel_grid(
        self, X: Matrix, weights: Floats, powers: tuple[float, float], scale: float = 1.0
    ) -> Grid:
        """``C``, by default as in `default_Cs`, and ``gamma`` if the kernel has one."""
        gammas = []
        if takes_gamma(self.kernel):
            gammas = given_grid("gammas", self.gammas) or default_gammas(self.gammas, X, weights, self.kernel)
        kernel = self._kernel(X, gammas[len(gammas) // 2] if gammas else None)
        Cs = given_grid("Cs", self.Cs, infinity=True) or default_Cs(
            self.Cs, X, weights, kernel, powers, scale
        )
        return {"C": Cs, "gamma": gammas} if gammas else {"C": Cs}

    def _shared_paths(
        self, folds: Folds, grid: Grid, scoring: Scoring, budget: Budget
    ) -> AbstractContextManager[FitPath] | None:
        if scoring.needs_model or grid["C"][-1] == math.inf or not self._can_share():
            return None
        return self._engine_paths(folds, grid.get("gamma", []), budget)

    @contextmanager
    def _engine_paths(self, folds: Folds, gammas: list[float], budget: Budget) -> Iterator[FitPath]:
        gamma = gammas[(len(gammas) - 1) // 2] if gammas else None
        options = {"balanced": self._plain()._traits()["balanced"], "keep_dots": len(gammas) > 1}
        engine = self._engine(folds.X, self._kernel(folds.X, gamma), **options)
        with closing(engine), counting_unfinished(self.tol) as converged:
            search, respond = self._problems(folds, engine)

            def fit_path(
                others: dict[str, float], Cs: list[float], chosen: list[int]
            ) -> Iterator[list[Responses | None] | None]:
                nonlocal gamma
                if others.get("gamma") != gamma:
                    gamma = others["gamma"]
                    engine.set_kernel(self._kernel(folds.X, gamma))
                for models in search.models([self._margin(C, others) for C in Cs], chosen, engine, budget):
                    converged.extend(model.converged for model in models or ())
                    yield list(map(respond, chosen, models)) if models else None

            yield fit_path
