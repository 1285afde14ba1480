"""``--group`` and ``--time`` keep a fold's held-out rows from its training, preprocessing included."""

import numpy as np
import pytest
from table_files import write_table

from widemargin.io import Preprocessor

RNG = np.random.default_rng(0)
ROW = RNG.permutation(300)
PATIENT, DAY = ROW // 5, ROW // 10
# A patient's rows are alike and share a label, which nothing else foretells.
X = RNG.normal(size=(60, 4))[PATIENT] + 0.01 * RNG.normal(size=(300, 4))
Y = RNG.integers(2, size=60)[PATIENT]
NAMES = np.char.add("p", PATIENT.astype(str))


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_table("visits.csv", [*"abcd", "ill", "patient"], *X.T, Y, NAMES)
    write_table("days.csv", ["x", "patient", "day", "ill"], ROW + 0.5, NAMES, DAY, Y)


@pytest.fixture
def seen(monkeypatch):
    """For each fold, the rows that its preprocessing was fitted on and those that it then predicted."""
    folds, fit, transform = [], Preprocessor.fit, Preprocessor.transform

    def noting_fit(self, X, y=None):
        self.rows = set(X[:, 0].astype(int))
        return fit(self, X, y)

    def noting_transform(self, X):
        if (rows := set(X[:, 0].astype(int))) != self.rows:
            folds.append((np.array([*self.rows]), np.array([*rows])))
        return transform(self, X)

    monkeypatch.setattr(Preprocessor, "fit", noting_fit)
    monkeypatch.setattr(Preprocessor, "transform", noting_transform)
    return folds


@pytest.mark.parametrize("flags", ["-C 10 --gamma 1", "--tune"])
def test_groups_expose_a_model_that_only_remembers(run, flags):
    assert run(f"train visits.csv --ignore patient {flags} --json").json()["cv_accuracy"] > 0.95
    report = run(f"train visits.csv --group patient {flags} --model m --json").json()
    assert max(report["cv_accuracy"], report.get("best_score", 0)) < 0.75
    assert (report["features"], report["label"]) == (4, "ill")
    write_table("new.csv", "abcd", *X.T)
    assert run("predict m new.csv").lines == run("predict m visits.csv").lines


@pytest.mark.parametrize("command", ["train", "train --learner svr", "compare --learner svc"])
def test_no_group_is_on_both_sides(run, seen, command):
    run(f"{command} days.csv --group patient --ignore day")
    assert sorted(np.concatenate([held_out for _, held_out in seen])) == list(range(300))
    assert not any(np.isin(held_out // 5, train // 5).any() for train, held_out in seen)


@pytest.mark.parametrize("command", ["train --folds 6", "compare --learner svc --folds 6"])
def test_each_fold_is_predicted_from_all_the_earlier_days(run, seen, command):
    assert run(f"{command} days.csv --time day --ignore patient --json").json()["features"] == 1
    assert len(seen) == 6
    for train, held_out in seen:
        assert train.max() // 10 < held_out.min() // 10
        assert len(train) == held_out.min()


@pytest.mark.parametrize("learner", ["svc", "logistic"])
def test_the_search_prepares_each_fold_from_its_own_past(run, learner):
    drift, season = X[:, 0] + 0.002 * DAY**3, np.char.add("s", (DAY // 8).astype(str))
    write_table(
        "t.csv", ["x", "b", "season", "day", "y"], drift, X[:, 1], season, DAY, 1 * (X[:, 1] + X[:, 2] > 0)
    )
    report = run(f"train t.csv --time day --tune --learner {learner} --json").json()
    best = " ".join(f"--set {name}={value}" for name, value in report["best_parameters"].items())
    fixed = run(f"train t.csv --time day --learner {learner} {best} --json").json()
    assert report["best_score"] == pytest.approx(fixed["cv_accuracy"])


def test_dates_put_the_rows_in_order(run, seen):
    dates = [f"{day % 3 + 1:02}.{day // 3 + 1:02}.2024" for day in DAY]
    write_table("t.csv", ["x", "when", "ill"], ROW + 0.5, dates, Y)
    run("train t.csv --time when")
    assert [(len(train), held_out.min()) for train, held_out in seen] == [(n, n) for n in range(50, 300, 50)]


def test_with_both_only_new_groups_are_held_out(run, seen):
    write_table("t.csv", ["x", "patient", "day", "ill"], ROW + 0.5, ROW // 7, DAY, Y)
    run("train t.csv --time day --group patient")
    assert len(seen) == 5
    assert all(train.max() // 7 < held_out.min() // 7 for train, held_out in seen)


def test_a_class_that_appears_late_costs_only_the_early_folds(run):
    y = (X[:, 0] > 0.5) & (DAY > 12)
    write_table("late.csv", [*"abcd", "day", "y"], *X.T, DAY, y.astype(int))
    report = run("train late.csv --time day --tune --threshold tune --scoring roc_auc --json").json()
    assert report["folds"] == 5
    assert report["cv_roc_auc"] > 0.5


def test_rows_without_a_label_leave_the_groups_in_line(run, seen):
    write_table("t.csv", ["x", "patient", "ill"], ROW + 0.5, PATIENT, np.where(ROW % 11, Y.astype(str), ""))
    run("train t.csv --group patient")
    assert [np.isin(held_out // 5, train // 5).any() for train, held_out in seen] == [False] * 5


def test_test_data_that_overlaps_the_training_data_gets_a_note(run):
    write_table(
        "next.csv", ["x", "patient", "day", "ill"], [1, 2, 3], ["p1", "q", "r"], [5, 29, 30], [0, 1, 0]
    )
    err = run("train days.csv --group patient --time day --test next.csv").err
    assert '"patient" of the training data in 1 row' in err
    assert "2 rows no later than" in err
    write_table("bare.csv", ["x", "ill"], [1, 2], [0, 1])
    assert "flatter" not in run("train days.csv --group patient --time day --test bare.csv").err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--group nurse", 'no column "nurse"'),
        ("--group same", "two groups"),
        ("--time same", "too few different times"),
        ("--time name", "is text"),
        ("--time gaps", "1 empty cell"),
        ("--time x --group pair", "only one of --group and --time"),
        ("--label ill --group ill", "is the label"),
    ],
)
def test_a_column_that_cannot_make_folds_is_refused_at_once(run, flags, message):
    columns = X[:, 0], ROW, np.ones(300), NAMES, np.where(ROW, ROW.astype(str), ""), ROW % 2, Y
    write_table("t.csv", ["a", "x", "same", "name", "gaps", "pair", "ill"], *columns)
    result = run(f"train t.csv {flags}", fails=True)
    assert message in result.err
    assert not result.out
