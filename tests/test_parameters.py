"""Parameters are accepted and refused as scikit-learn's estimators accept and refuse theirs."""

import dataclasses

import numpy as np
import pytest
from sklearn import svm
from sklearn.base import clone

import widemargin as wm
from widemargin import images, kernels
from widemargin._parameters import check_parameters

X, y = np.arange(16.0).reshape(4, 4), [0, 0, 1, 1]
NUMBERS = [-2, -1, 0, 1, 2**32, 0.0, 0.5, 1.5, np.inf, np.nan, np.float32(0.5), np.int8(1), True, np.True_]
VALUES = [*NUMBERS, None, "scale", "balanced", "ovo", "1", [1], {0: 1}, np.random.RandomState(0)]


def refusal(action):
    try:
        action()
    except ValueError as error:
        return str(error).split(" must be ")[0]


@pytest.mark.parametrize(
    "name", ["nu", "degree", "gamma", "coef0", "tol", "shrinking", "verbose", "class_weight", "random_state"]
)
def test_the_same_values_are_refused_as_by_scikit_learn(name):
    for value in VALUES:
        # Parameters are checked first, so that a fit without data tells the two refusals apart.
        theirs = refusal(lambda: svm.NuSVC(**{name: value}).fit(None, y))  # noqa: B023
        ours = refusal(lambda: check_parameters(wm.NuSVC(**{name: value})))  # noqa: B023
        assert ours == (theirs if f"'{name}' parameter" in theirs else None), value


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (wm.SVC(C=0), "'C' parameter of SVC must be a float in the range (0.0, inf]. Got 0 instead."),
        (wm.SVC(probability="yes"), "must be a bool. Got 'yes' instead."),
        (wm.SVR(n_jobs=1.5), "must be an int or None."),
        (wm.OneClassSVM(gamma="big"), "a str among {'auto', 'scale'} or a float in the range [0.0, inf)"),
        (wm.SVCCV(Cs="many"), "must be an int in the range [1, inf) or an array-like."),
        (wm.SVCCV(cv=1), "an object implementing 'split' and 'get_n_splits', an iterable or None"),
        (wm.LinearSVC(penalty="l3"), "must be a str among {'l1', 'l2'}."),
        (images.GradientHistograms(order=3), "must be an int in the range [1, 2]."),
        (kernels.PolynomialMap(degree=-1), "'degree' parameter of PolynomialMap"),
    ],
)
def test_a_fit_names_the_parameter_and_what_it_may_be(estimator, message):
    with pytest.raises(ValueError, match="parameter of") as caught:
        estimator.fit(X, y)
    assert message in str(caught.value)
    assert isinstance(caught.value, TypeError)


def test_a_search_has_its_learners_parameters_but_for_those_that_it_chooses():
    own, learners = wm.SVCCV().get_params(), wm.SVC().get_params()
    assert learners.keys() - own.keys() == {"C", "gamma"}
    assert all(own[name] == learners[name] for name in own.keys() & learners.keys())
    assert not hasattr(wm.SVCCV(), "C")


def test_only_the_documented_parameters_are_positional():
    assert wm.LinearSVC("l1", "squared_hinge").penalty == "l1"
    assert wm.LogisticClassifier(3.0).C == 3
    for kind in (wm.SVC, wm.LinearSVCCV):
        with pytest.raises(TypeError, match="positional"):
            kind(3.0)


def test_a_subclass_keeps_a_constructor_of_its_own():
    class Scaled(wm.SVC):
        def __init__(self, factor=2.0):
            super().__init__(C=factor)
            self.factor = factor

    class Child(Scaled):
        pass

    assert clone(Child(3.0)).fit(X, y).get_params() == {"factor": 3.0}
    assert not dataclasses.is_dataclass(wm.SVC)
