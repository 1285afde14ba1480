"""`train`: what ``widemargin train`` does, for a program."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

from sklearn.pipeline import Pipeline

from widemargin.auto.learners import find_learner
from widemargin.auto.metrics import find_metric
from widemargin.auto.observer import Advance, Observer
from widemargin.auto.plan import Plan
from widemargin.auto.run import Run
from widemargin.io.dataset import Dataset
from widemargin.io.streams import PathLike


@dataclass(frozen=True)
class Training:
    """What `train` returns, and describes."""

    model: Pipeline
    scores: dict[str, Any]
    search: Any
    notes: list[str]


def train(
    data: PathLike | Dataset,
    label: str | int | None = None,
    *,
    learner: str | None = None,
    settings: Mapping[str, Any] | None = None,
    test: PathLike | None = None,
    tune: bool = False,
    threshold: float | Literal["tune"] | None = None,
    scoring: str | None = None,
    positive: Any = None,
    folds: int | None = None,
    group: str | None = None,
    time: str | None = None,
    scale: bool | None = None,
    max_time: float | None = None,
    seed: int = 0,
    reading: Mapping[str, Any] | None = None,
    progress: Callable[[str, float], object] | None = None,
) -> Training:
    """Fit a model to a data file and score it on held-out rows, as ``widemargin train`` does.

    An argument means what the command's flag of that name does, and messages call it by that flag.

    Parameters
    ----------
    data : str, path or Dataset
        A data file, or what `widemargin.io.read_data` gave for one.
    label : str or int, optional
        The label's column. By default the last.
    learner : str, optional
        Such as ``"linear-svc"``. By default ``"svc"``, or ``"svr"`` for labels that are a quantity.
    settings : dict, optional
        Arguments of the learner's class, such as ``{"C": 10}``.
    test : str or path, optional
        A data file to score the model on.
    tune : bool, default=False
        Choose ``C``, ``gamma`` and ``epsilon`` by cross-validation, apart from those in ``settings``.
    threshold : float or "tune", optional
        Predict the positive one of two classes from this score up.
    scoring : str, optional
        The score to report and to tune by, such as ``"roc_auc"``.
    positive : label, optional
        The class to find. By default the rare one, or else the second of two.
    folds : int, optional
        Folds of cross-validation, or 0 for none. By default 5, or 0 with ``test``.
    group, time : str, optional
        Columns of the file. Rows of one group stay in one fold, and a fold is predicted from earlier times.
    scale : bool, optional
        Whether to scale the features. By default tables and images are scaled.
    max_time : float, optional
        The seconds for the search, the fit and the scores together.
    seed : int, default=0
        Seeds the folds and any learner that shuffles.
    reading : dict, optional
        Other arguments of `widemargin.io.read_data`, such as ``{"ignore": ["id"]}``.
    progress : function, optional
        Called with the name of the stage and the share of it that is done, from 0 to 1.

    Returns
    -------
    result : object
        ``model`` is the pipeline, fitted on all the rows. ``scores`` has the ``cv_`` and ``test_`` figures
        of the command's JSON, with ``scoring`` and ``folds``. ``search`` has the ``best_params_``,
        ``best_score_`` and ``cv_results_`` of ``tune``, or is None. ``notes`` are sentences for the user.

    Examples
    --------
    >>> from pathlib import Path
    >>> rows = [f"{mass},{'plum' if mass < 100 else 'apple'}" for mass in (*range(40, 60), *range(140, 160))]
    >>> _ = Path("fruit.csv").write_text("\\n".join(["mass,fruit", *rows]))
    >>> result = train("fruit.csv", "fruit")
    >>> result.scores["cv_accuracy"], result.model.predict([[150]]).tolist()
    (1.0, ['apple'])
    >>> Path("fruit.csv").unlink()
    """

    @contextmanager
    def stage(name: str) -> Iterator[Advance]:
        advance = partial(progress or (lambda *_: None), name)
        advance(0.0)
        yield advance
        advance(1.0)

    plan = Plan(
        label=label,
        learner=None if learner is None else find_learner(learner),
        settings=dict(settings or {}),
        test=test,
        tune=tune,
        threshold=threshold,
        scoring=find_metric(scoring),
        positive=positive,
        folds=folds,
        group=group,
        time=time,
        scale=scale,
        max_time=max_time,
        seed=seed,
        reading=dict(reading or {}),
    )
    notes: list[str] = []
    run = Run(data, plan, Observer(notes.append, stage))
    run.tune()
    run.fit()
    scores: dict[str, Any] = {}
    for summary in filter(None, [run.cross_validate(), run.test()]):
        scores |= {"scoring": run.scorer.metric.name} | summary.named()
        summary.warn()
    return Training(run.model, scores, run.search, notes)
