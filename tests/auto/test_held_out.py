"""No score that `train` reports has had a say in the settings or the threshold that it judges."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import widemargin
from widemargin.auto import nested, permutations
from widemargin.auto.plan import Plan
from widemargin.auto.study import Study
from widemargin.estimators.search.search import Search
from widemargin.io.dataset import Dataset

pytestmark = [
    pytest.mark.filterwarnings("ignore:.*(edge|no better)"),
    pytest.mark.usefixtures("plain_learners"),
]
SILENT = nested._SILENT


def write(path, *columns, names=None):
    table = np.column_stack(columns)
    names = names or [f"x{j}" for j in range(table.shape[1])]
    np.savetxt(path, table, delimiter=",", header=",".join(names), comments="")
    return path


@pytest.mark.slow
@pytest.mark.parametrize(
    "choices",
    [{"tune": True}, {"threshold": "tune"}, {"tune": True, "threshold": "tune", "learner": "linear-svc"}],
)
def test_noise_scores_as_chance(tmp_path, choices):
    scores = []
    for seed in range(100, 116):
        rng = np.random.default_rng(seed)
        path = write(tmp_path / "noise.csv", rng.normal(size=(30, 3)), rng.permutation(30) % 2)
        scores.append(widemargin.train(path, folds=3, **choices).scores["cv_score"])
    assert np.mean(scores) < 0.54


@pytest.mark.parametrize("many_rows", [False, True])
@pytest.mark.parametrize("columns", [{}, {"group": "site"}, {"time": "day"}])
def test_a_search_never_sees_the_rows_that_score_its_choice(tmp_path, monkeypatch, columns, many_rows):
    row, events = np.arange(180), []
    # Each row has a target of its own, by which a search's rows are known.
    path = write(
        tmp_path / "t.csv", np.sin(row), row % 30, row // 3, row + 0.5, names=["x", "site", "day", "y"]
    )
    search, cross_predict = Search.fit, Study.cross_predict

    def noting_search(self, X, y, **options):
        events.append(y.astype(int))
        return search(self, X, y, **options)

    def noting_predictions(self, *arguments):
        found = cross_predict(self, *arguments)
        events[-1] = events[-1], found.y.astype(int)
        return found

    monkeypatch.setattr(Search, "fit", noting_search)
    monkeypatch.setattr(Study, "cross_predict", noting_predictions)
    monkeypatch.setattr(nested, "_FEW_ROWS", 100 if many_rows else 1000)
    result = widemargin.train(path, tune=True, settings={"epsilon": 1, "gamma": 1}, **columns)
    assert (result.scores["folds"], len(events)) == (5, 3 if many_rows else 6)
    for searched, scored in events[1:]:
        assert not np.isin(scored, searched).any()
        assert "group" not in columns or not np.isin(scored % 30, searched % 30).any()
        assert "time" not in columns or searched.max() < scored.min()


@pytest.mark.parametrize("learner", ["svc", "linear-svc", "low-rank-svc"])
@pytest.mark.parametrize("columns", [{"group": "run"}, {"time": "run"}])
def test_probabilities_are_calibrated_on_the_user_s_split(tmp_path, monkeypatch, learner, columns):
    """Runs of near copies have labels that are coin flips, so a new row's chance is one half."""
    rng, runs = np.random.default_rng(2), np.arange(480) % 60
    X = rng.normal(size=(60, 70))[runs] + 0.02 * rng.normal(size=(480, 70))
    names = [*(f"x{j}" for j in range(70)), "run", "y"]
    path = write(tmp_path / "t.csv", X, runs, rng.permutation(60)[runs] % 2, names=names)
    confidences, fit_rows = [], Study.fit_rows

    def noting_fit(self, model, rows=None):
        fit_rows(self, model, rows)
        confidences.append(model.predict_proba(rng.normal(size=(300, 70))).max(axis=1).mean())

    monkeypatch.setattr(Study, "fit_rows", noting_fit)
    widemargin.train(path, learner=learner, settings={"probability": True}, folds=2, **columns)
    assert len(confidences) == 3
    assert max(confidences) < 0.7


def copied_noise(tmp_path, words=False):
    """Forty rows of noise, three times each. Only a row's copy can predict its label."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(40, 8)), columns=list("abcdefgh"))
    if words:
        table = table.assign(h=np.where(table.h > 0, "up", "down"), g=table.g.mask(table.g > 0))
    originals = rng.permutation(120) % 40
    table.assign(y=np.arange(40) % 2).iloc[originals].to_csv(tmp_path / "copies.csv", index=False)
    return tmp_path / "copies.csv", originals


@pytest.mark.parametrize("words", [False, True])
@pytest.mark.parametrize("learner", ["svc", "svr", "auto-svc"])
def test_folds_keep_a_row_and_its_copies_together(tmp_path, learner, words):
    path, originals = copied_noise(tmp_path, words)
    study = Study(path, Plan(learner=learner), SILENT)
    assert sorted(np.concatenate([held for _, held in study.folds])) == list(range(120))
    for train, held in study.folds:
        assert (len(train), len(held)) == (96, 24)
        assert learner == "svr" or study.data.y[held].mean() == 0.5
        assert not set(originals[train]) & set(originals[held])
    part = study.on(rows := study.folds[0][0], SILENT)
    assert not any(set(originals[rows[train]]) & set(originals[rows[held]]) for train, held in part.folds)


@pytest.mark.parametrize("choices", [{"settings": {"C": 100}}, {"tune": True}])
def test_copies_of_noise_score_as_chance(tmp_path, choices):
    result = widemargin.train(copied_noise(tmp_path)[0], folds=3, **choices)
    assert result.scores["cv_accuracy"] < 0.7
    assert sum("80 of the 120 rows are copies" in note for note in result.notes) == 1


def test_shuffled_labels_keep_copies_alike(tmp_path):
    path, originals = copied_noise(tmp_path)
    units, _ = permutations._exchangeable(Study(path, Plan(learner="svc"), SILENT))
    assert ((units[:, None] == units) == (originals[:, None] == originals)).all()


@pytest.mark.parametrize("matrix", [np.asarray, sparse.csr_array])
def test_rows_that_are_equal_by_chance_are_split_as_any_others(matrix):
    X = np.random.default_rng(0).integers(3, size=(200, 3)).astype(float)
    data = Dataset(matrix(X), (X.sum(axis=1) > 3).astype(np.int64))
    assert Study(data, Plan(learner="svc"), SILENT).copies is None
