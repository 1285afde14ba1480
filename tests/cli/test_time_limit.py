"""``--max-time`` ends every phase. Work that would never end stands for slow work, so nothing is timed."""

import itertools
import json
import time

import pytest
from sklearn.datasets import dump_svmlight_file, make_moons

import widemargin
from widemargin.auto.learners import learners
from widemargin.cli import main
from widemargin.native.deadline import check_deadline, overdue, until

X, Y = make_moons(60, noise=0.25, random_state=0)


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    dump_svmlight_file(X, Y, "data", zero_based=False)

    def run(command, status=0):
        with pytest.raises(SystemExit) as stop:
            main([*command.split(), "--json"])
        out, err = capsys.readouterr()
        assert stop.value.code == status, err
        return json.loads(out or "{}"), err

    return run


@pytest.fixture
def stall(monkeypatch):
    """Makes one call of a method last until its deadline, by moving the clock on."""
    skipped, clock = [0.0], time.perf_counter
    monkeypatch.setattr(time, "perf_counter", lambda: clock() + skipped[0])

    def stall(kind, name, after=0):
        method, calls = getattr(kind, name), itertools.count()

        def slow(self, *arguments, **keywords):
            if next(calls) == after:
                while not overdue():
                    skipped[0] += 1
                    assert skipped[0] <= 1251, "it has no deadline within the limit and its grace"
                check_deadline()
            return method(self, *arguments, **keywords)

        monkeypatch.setattr(kind, name, slow)

    return stall


@pytest.mark.filterwarnings("ignore:.*edge")
@pytest.mark.parametrize("flags", ["", "--tune", "--learner linear-svc", "--learner nu-svc --tune --folds 2"])
def test_ample_time_changes_nothing(run, flags):
    free, limited = (run(f"train data {flags} {limit}")[0] for limit in ("", "--max-time 1000"))
    for key in ("cv_error", "folds", "best_score", "objective"):
        assert limited.get(key) == free.get(key)


def test_cross_validation_reports_the_folds_that_it_finished(run, stall):
    stall(widemargin.SVC, "predict", after=2)
    report, _ = run("train data --max-time 1000 --model m")
    assert report["folds"] == 2
    assert report["cv_error"] * 24 == pytest.approx(round(report["cv_error"] * 24))
    assert widemargin.load("m")[-1].max_time == 1000


@pytest.mark.parametrize("flags", ["", "--test data"])
def test_scoring_that_takes_too_long_costs_no_model(run, stall, flags):
    stall(widemargin.SVC, "predict")
    report, err = run(f"train data --max-time 1000 --model m {flags}")
    assert "--max-time 1000 left no time" in err
    assert not {"cv_error", "test_error"} & report.keys()
    assert widemargin.load("m").score(X, Y) > 0.8


@pytest.mark.filterwarnings("default")
def test_a_search_keeps_the_best_setting_so_far(run, stall):
    stall(widemargin.NuSVC, "_fit", after=5)
    report, err = run(
        "train data --learner nu-svc --gamma 1 --tune --folds 2 --max-time 1000 --plot-search s.svg"
    )
    assert "(--max-time 1000). It scored 2 of 6" in err
    assert report["parameters"]["nu"] in (0.02, 0.05)
    assert report["folds"] == 2


def test_a_search_without_a_result_leaves_the_defaults(run, stall):
    stall(widemargin.SVCCV, "fit")
    report, err = run("train data --tune --max-time 1000")
    assert "the defaults are used" in err
    assert report["parameters"]["C"] == 1


@pytest.mark.filterwarnings("default")
@pytest.mark.parametrize("learner", learners())
def test_every_learner_stops_with_a_model(run, learner):
    report, _ = run(f"train data --learner {learner} --max-time 0 --n-jobs 1 --folds 0 --model m")
    assert (report["parameters"]["max_time"], report["parameters"]["n_jobs"]) == (0, 1)
    assert widemargin.load("m").predict(X).shape == Y.shape


def test_one_slow_learner_leaves_time_for_the_others(run, stall):
    stall(widemargin.LinearSVC, "fit")
    report, err = run("compare data --learner linear-svc --learner svc --learner logistic --max-time 1000")
    assert {result["learner"] for result in report["results"]} == {"svc", "logistic"}
    assert "linear-svc has no score" in err


def test_a_kernel_model_s_prediction_ends_at_the_deadline():
    """So a batch of rows is dropped midway, however many support vectors there are."""
    model, predicted = widemargin.SVC(n_jobs=1).fit(*make_moons(4000, noise=2, random_state=0)), None
    with until(time.perf_counter() - 1):
        predicted = model.predict(make_moons(1_000_000)[0])
    assert predicted is None
