"""How ``widemargin mnist --recipe best`` was chosen: ``python -m benchmarks.recipe_search FOLDER``.

Only the training files are opened. Starting from a first guess, it varies one setting at a time, and keeps
the value with the fewest errors in cross-validation. Then it tries second-order features in the same way.

Most digits are far from every boundary, and are neither support vectors nor errors under any candidate. So
the search runs on the hardest ones alone, by their margin under the first guess, at a fraction of the cost.
"""

import argparse
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from sklearn.pipeline import make_pipeline

from widemargin import SVC
from widemargin.images import Deskew, GradientHistograms, VirtualSupportVectors
from widemargin.images.whitening import HalfWhitening
from widemargin.io.idx import read_mnist_part

_HARD_SHARE = 0.2
_FOLDS = 5


@dataclass(frozen=True)
class Candidate:
    deskew: bool = True
    directions: int = 12
    grid: int = 7
    spread: float = 0.5
    order: int = 1
    components: int = 0  # 0 is no whitening
    gamma: float = 1.0
    C: float = 10.0
    shift: float = 0.0
    angle: float = 0.0
    stretch: float = 0.0

    def model(self, shape: tuple[int, int]) -> Any:
        histograms = GradientHistograms(
            shape, directions=self.directions, grid=self.grid, spread=self.spread, order=self.order
        )
        whitening = [HalfWhitening(self.components)] if self.components else []
        learner = make_pipeline(histograms, *whitening, SVC(C=self.C, gamma=self.gamma))
        virtual = VirtualSupportVectors(
            learner, shape=shape, shift=self.shift, angle=self.angle, stretch=self.stretch
        )
        return make_pipeline(Deskew(shape), virtual) if self.deskew else make_pipeline(virtual)


# In the order tried. Copies come last, since they make a fit several times as long.
_ALTERNATIVES: dict[str, tuple[Any, ...]] = {
    "deskew": (False,),
    "gamma": (0.5, 2.0, 4.0),
    "spread": (0.35, 0.7),
    "grid": (5, 9),
    "directions": (8, 16),
    "C": (3.0, 30.0),
    "stretch": (0.15, 0.25),
    "angle": (10.0,),
    "shift": (1.0,),
}
# Then other features, whose settings only make sense together, and more copies for them.
_SECOND_STAGE: tuple[dict[str, Any], ...] = (
    {"order": 2, "directions": 8, "grid": 5, "components": 300, "gamma": 1.0},
    {"angle": 10.0},
)


def hardest(X: Any, y: Any, shape: tuple[int, int]) -> Any:
    """The rows with the smallest margin against any other class, under the first guess."""
    model = Candidate().model(shape).fit(X, y)
    model[-1].estimator_[-1].set_params(decision_function_shape="ovo")
    margins = np.full(len(y), np.inf)
    for scores, (first, second) in zip(
        model.decision_function(X).T, combinations(model.classes_, 2), strict=True
    ):
        margins = np.minimum(margins, np.select([y == first, y == second], [scores, -scores], np.inf))
    return np.sort(np.argsort(margins, kind="stable")[: int(_HARD_SHARE * len(y))])


def errors(candidate: Candidate, X: Any, y: Any, shape: tuple[int, int]) -> int:
    folds = StratifiedKFold(_FOLDS, shuffle=True, random_state=0)
    return int(np.sum(cross_val_predict(candidate.model(shape), X, y, cv=folds) != y))


def search(count: Callable[[Candidate], int]) -> Candidate:
    """One pass over the settings. A tie keeps what is there."""
    best = Candidate()
    fewest = count(best)
    print(f"{fewest:6} errors: {best}", flush=True)
    first_stage = [{name: value} for name, values in _ALTERNATIVES.items() for value in values]
    for change in (*first_stage, *_SECOND_STAGE):
        candidate = replace(best, **change)
        found = count(candidate)
        print(f"{found:6} errors: {change}{', kept' if found < fewest else ''}", flush=True)
        if found < fewest:
            best, fewest = candidate, found
    return best


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.recipe_search", description=__doc__)
    parser.add_argument("folder", type=Path, help="holds MNIST's two training files")
    try:
        images, y = read_mnist_part(parser.parse_args(arguments).folder, "train")
    except (OSError, ValueError) as error:
        parser.exit(1, f"Error: {error}\n")
    X, shape = images.reshape(len(y), -1), images.shape[1:]
    rows = hardest(X, y, shape)
    print(f"{_FOLDS}-fold cross-validation on the {len(rows):,} hardest of {len(y):,} training images")
    print("Chosen:", search(partial(errors, X=X[rows], y=y[rows], shape=shape)))


if __name__ == "__main__":
    main()
