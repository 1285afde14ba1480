import os
import subprocess
import sys

import pytest
import sklearn.calibration
import sklearn.model_selection
import sklearn.svm
from sklearn.naive_bayes import GaussianNB

import widemargin as wm
from widemargin.io.model_file.classes import own_estimators

NAMES = sorted(sklearn.svm.__all__)


def test_the_module_mirrors_scikit_learn_s():
    assert sorted(wm.svm.__all__) == NAMES
    assert all(getattr(wm.svm, name) is getattr(wm, name) for name in NAMES)


def test_the_patch_is_undone_however_often_it_was_made(monkeypatch):
    before = dict(vars(sklearn.svm))
    wm.unpatch_sklearn()
    try:
        wm.patch_sklearn()
        wm.patch_sklearn()
        assert sklearn.svm.l1_min_c is wm.l1_min_c
        assert all(
            issubclass(getattr(sklearn.svm, name), getattr(wm, name)) for name in NAMES if name != "l1_min_c"
        )
        assert set(NAMES) <= set(dir(sklearn.svm))
        assert not hasattr(sklearn.svm, "SVCCV")
        monkeypatch.setattr(sklearn.calibration, "LinearSVC", wm.LinearSVC)  # as if imported now
    finally:
        wm.unpatch_sklearn()
    assert vars(sklearn.svm) == before
    assert sklearn.calibration.LinearSVC is before["LinearSVC"]


def test_the_functions_of_cross_validation_are_patched_too():
    module, X, y = sklearn.model_selection, [[0], [1], [2], [3]], [0, 1, 0, 1]
    before, expected = dict(vars(module)), module.cross_val_score(GaussianNB(), X, y, cv=2)
    try:
        wm.patch_sklearn()
        assert module.permutation_test_score is wm.model_selection.permutation_test_score
        assert module.cross_val_predict is wm.model_selection.cross_val_predict
        assert list(module.cross_val_score(GaussianNB(), X, y, cv=2)) == list(expected)
        assert not hasattr(module, "score_subsets")
    finally:
        wm.unpatch_sklearn()
    assert vars(module) == before


def launch(folder, *words, **options):
    done = subprocess.run([sys.executable, *words], cwd=folder, capture_output=True, text=True, **options)
    return done.returncode, done.stdout, done.stderr


@pytest.mark.parametrize(
    ("words", "ending"),
    [
        (["code/job.py", "--help", "-m", "--", "a b"], "sys.exit(3)"),
        (["code/job.py"], "raise ValueError('mine')"),
        (["-m", "code.job", "--version"], "sys.exit('text')"),
        (["code/job.py"], "def"),
        (["missing.py"], ""),
    ],
)
@pytest.mark.slow
def test_a_script_runs_as_under_python(tmp_path, words, ending):
    (tmp_path / "code").mkdir()
    (tmp_path / "code/__init__.py").touch()
    (tmp_path / "code/job.py").write_text(
        f"import sys\nprint(__name__, sys.argv, sys.path, input(), 'numpy' in sys.modules)\n{ending}"
    )
    expected = launch(tmp_path, *words, input="typed")
    assert expected[0]
    assert launch(tmp_path, "-m", "widemargin", "run", *words, input="typed") == expected


@pytest.mark.slow
def test_a_script_and_its_workers_get_our_classes(tmp_path):
    (tmp_path / "job.py").write_text(
        "import joblib\n"
        "from widemargin import NuSVC\n"  # so that the patch comes in the middle of our own import
        "from sklearn import svm\n"
        "from sklearn.svm import *\n"
        "def fit():\n"
        "    return svm.SVC().fit([[0], [1]], [0, 1]).certificate_.converged.all()\n"
        "print(LinearSVC.__module__, fit(), *joblib.Parallel(2)([joblib.delayed(fit)()]))\n"
    )
    assert launch(tmp_path, "-m", "widemargin", "run", "job.py") == (0, "widemargin.patching True True\n", "")


@pytest.mark.slow
def test_a_script_gets_our_functions_whatever_it_imports_first(tmp_path):
    (tmp_path / "job.py").write_text(
        "import sklearn.feature_selection, sklearn.calibration\n"  # which import those functions themselves
        "from sklearn.model_selection import cross_val_score\n"
        "from sklearn.svm import SVC\n"
        "print(cross_val_score.__module__, cross_val_score(SVC(), [[0], [5]] * 2, [0, 1, 0, 1], cv=2))\n"
    )
    expected = "widemargin.model_selection.validation [1. 1.]\n"
    assert launch(tmp_path, "-m", "widemargin", "run", "job.py") == (0, expected, "")


@pytest.mark.skipif(os.name != "nt", reason="elsewhere the script takes the place of the command")
def test_a_script_outlasts_ctrl_c_and_hands_on_its_status(tmp_path):
    (tmp_path / "job.py").write_text("import os, time\ntime.sleep(1)\nprint(1, flush=True)\nos._exit(-2)")
    # Ctrl-C reaches the command while it waits. The real key would reach the tests too.
    command = (
        "import subprocess, widemargin.cli\n"
        "def interrupted(script, timeout):\n"
        "    subprocess.Popen._wait = wait\n"
        "    raise KeyboardInterrupt\n"
        "wait, subprocess.Popen._wait = subprocess.Popen._wait, interrupted\n"
        "widemargin.cli.main(['run', 'job.py'])"
    )
    assert launch(tmp_path, "-c", command) == (2**32 - 2, "1\n", "")


def test_the_environment_s_own_sitecustomize_still_runs(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("mark = 7")
    (tmp_path / "job.py").write_text("import sitecustomize; print(sitecustomize.mark)")
    path = os.pathsep.join([str(tmp_path), *filter(None, [os.environ.get("PYTHONPATH")])])
    found = launch(tmp_path, "-m", "widemargin", "run", "job.py", env=os.environ | {"PYTHONPATH": path})
    assert found == (0, "7\n", "")


@pytest.mark.parametrize("kind", own_estimators().values(), ids=own_estimators())
def test_an_unfitted_estimator_lists_its_attributes(kind):
    """Completion and a notebook's picture of a pipeline ask for them."""
    assert "fit" in dir(kind())
