"""`widemargin.train` gives what the command gives, and prints nothing."""

import json
import subprocess
import sys

import numpy as np
import pytest
from sklearn import svm
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from table_files import write_table

import widemargin
from widemargin import registry
from widemargin.cli import main
from widemargin.io import Dataset, read_data

RNG = np.random.default_rng(0)
X = RNG.normal(size=(150, 3))
RISK = X[:, 0] + 0.5 * RNG.normal(size=150)
Y = (RISK > 0.7).astype(int)


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch, plain_learners):
    monkeypatch.chdir(tmp_path)
    write_table("t.csv", [*"abc", "y"], *X.T, Y)
    write_table("days.csv", [*"abc", "day", "shop", "risk"], *X.T, np.arange(150), np.arange(150) % 20, RISK)


def command(capsys, words):
    with pytest.raises(SystemExit) as stop:
        main([*words.split(), "--json"])
    out, err = capsys.readouterr()
    assert not stop.value.code, err
    return json.loads(out), [line[6:] for line in err.splitlines() if line.startswith("Note: ")]


@pytest.mark.filterwarnings("ignore:.*edge")
@pytest.mark.parametrize(
    ("data", "flags", "arguments"),
    [
        ("t.csv", "", {}),
        ("t.csv", "--tune --folds 3 --seed 4", {"tune": True, "folds": 3, "seed": 4}),
        ("t.csv", "--learner logistic --tune", {"learner": "logistic", "tune": True}),
        ("t.csv", "--threshold tune --scoring f1", {"threshold": "tune", "scoring": "f1"}),
        ("t.csv", "--threshold 0.3 --positive 0", {"threshold": 0.3, "positive": 0}),
        ("t.csv", "-C 5 --no-scale --test t.csv", {"settings": {"C": 5}, "scale": False, "test": "t.csv"}),
        ("t.csv", "--learner one-class --test t.csv", {"learner": "one-class", "test": "t.csv"}),
        ("days.csv", "--group shop --label a", {"group": "shop", "label": "a"}),
        (
            "days.csv",
            "--time day --ignore shop --test days.csv --folds 4",
            {"time": "day", "reading": {"ignore": ["shop"]}, "test": "days.csv", "folds": 4},
        ),
    ],
)
def test_it_gives_the_command_s_model_scores_and_notes(capsys, data, flags, arguments):
    result = widemargin.train(data, **arguments)
    assert capsys.readouterr() == ("", "")
    report, notes = command(capsys, f"train {data} {flags} --model m")
    keys = {key for key in report if key.startswith(("cv_", "test_")) or key in ("scoring", "folds")}
    assert result.scores == {key: report[key] for key in keys - {"test_rows"}}
    assert result.notes == notes
    assert (result.search and result.search.best_params_) == report.get("best_parameters")
    rows = read_data(data, model=result.model).X
    np.testing.assert_array_equal(result.model.predict(rows), widemargin.load("m").predict(rows))


def test_a_dataset_is_scored_as_scikit_learn_scores_it():
    folds = StratifiedKFold(5, shuffle=True, random_state=0)
    expected = cross_val_score(make_pipeline(StandardScaler(), svm.SVC()), X, Y, cv=folds).mean()
    assert widemargin.train(read_data("t.csv")).scores["cv_accuracy"] == pytest.approx(expected)
    assert widemargin.train(Dataset(X, Y), scale=True).scores["cv_accuracy"] == pytest.approx(expected)


def test_progress_goes_through_each_stage():
    calls = []
    widemargin.train("t.csv", learner="linear-svc", tune=True, progress=lambda *call: calls.append(call))
    assert list(dict(calls)) == ["Searching", "Fitting", "Cross-validating"]
    assert {share for stage, share in calls if stage == "Cross-validating"} == {0, 0.2, 0.4, 0.6, 0.8, 1}
    assert set(dict(calls).values()) == {1}


@pytest.mark.parametrize("settings", [{}, {"C": 1}])
def test_other_epsilons_are_tried_only_at_the_best_setting(settings):
    search = widemargin.train(Dataset(X, RISK), learner="linear-svr", tune=True, settings=settings).search
    results = zip(search.cv_results_["params"], search.cv_results_["mean_test_score"], strict=True)
    tried = [(setting.get("C"), setting["epsilon"]) for setting, score in results if np.isfinite(score)]
    others = [C for C, epsilon in tried if epsilon != search.learner.epsilon]
    assert others == [search.best_params_.get("C")] * 3
    assert len(tried) == 3 + (1 if settings else 6)


def test_a_search_in_which_no_setting_can_be_fitted_says_why():
    rows = Dataset(RNG.normal(size=(600, 2)), (np.arange(600) < 5).astype(int))
    with pytest.raises(ValueError, match="infeasible"):
        widemargin.train(rows, learner="nu-svc", tune=True)


def test_a_useless_model_gets_a_warning():
    with pytest.warns(UserWarning, match="no better than always answering"):
        widemargin.train("t.csv", settings={"C": 1e-4})


@pytest.mark.parametrize(
    ("data", "arguments", "message"),
    [
        ("t.csv", {"folds": -1}, "at least 2"),
        ("t.csv", {"max_time": -1}, "number of seconds"),
        ("t.csv", {"settings": {"depth": 3}}, "no setting depth"),
        (Dataset(X, Y), {"group": "a"}, "pass its path"),
    ],
)
def test_a_mistake_is_named(data, arguments, message):
    with pytest.raises(ValueError, match=message):
        widemargin.train(data, **arguments)


@pytest.mark.slow
def test_it_needs_nothing_of_the_command_line():
    script = """
import sys
sys.modules.update(dict.fromkeys(["typer", "click", "rich", "widemargin.cli"]))
import widemargin
print(widemargin.train("t.csv").scores["folds"])
"""
    assert subprocess.check_output([sys.executable, "-c", script]).strip() == b"5"


class Guest(widemargin.LinearSVC):
    pass


def test_an_entry_added_to_the_registry_is_a_learner(capsys):
    registry.ESTIMATORS.append(registry.Entry("Guest", __name__, "classification", "guest"))
    try:
        assert command(capsys, "train t.csv --learner guest")[0]["learner"] == "Guest"
        assert "guest" in [result["learner"] for result in command(capsys, "compare t.csv")[0]["results"]]
    finally:
        registry.ESTIMATORS.pop()
