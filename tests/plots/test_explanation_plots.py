"""The pictures of Shapley values show the numbers that they were given."""

import io

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import load_iris
from sklearn.pipeline import make_pipeline

pytest.importorskip("matplotlib")

from matplotlib.figure import Figure

from widemargin import SVC, explain, plots
from widemargin.io import Preprocessor

X, Y = load_iris(return_X_y=True)
TABLE = pd.DataFrame(
    {"$a^$": np.r_[np.nan, X[1:, 2]], "b": X[:, 3], "c": np.where(X[:, 0] > 6, "$^$", "no"), "d": 1}
)


@pytest.fixture(scope="module")
def why():
    return explain(make_pipeline(Preprocessor(), SVC()).fit(TABLE, Y), TABLE[::10], TABLE[::7])


@pytest.fixture
def ax():
    figure = Figure(figsize=(5, 3), dpi=40)
    yield figure.subplots()
    figure.savefig(io.BytesIO())


@pytest.mark.parametrize(("output", "position"), [(None, 2), (0, 0), ("1", 1)])
def test_the_bars_lead_from_the_base_value_to_the_score(why, ax, output, position):
    plots.contributions(why, -1, output=output, n_columns=2, ax=ax)
    values, reached = why.values[-1, :, position], why.base_values[-1, position]
    first, second, *others = np.argsort(-abs(values))
    for bar, step in zip(ax.patches[::-1], [values[others].sum(), *values[[second, first]]], strict=True):
        assert_allclose([bar.get_x(), bar.get_width()], [min(reached, reached + step), abs(step)], atol=1e-12)
        reached += step
    assert_allclose([line.get_xdata()[0] for line in ax.lines], [why.base_values[-1, position], reached])
    assert (ax.get_yticklabels()[2].get_text(), ax.get_xlabel()) == ("2 more", f"score for {position}")


def test_a_summary_has_a_dot_for_each_value_in_the_colour_of_its_cell(why, ax):
    plots.summary(why, output=2, ax=ax)
    names = [label.get_text().replace("\\", "") for label in ax.get_yticklabels()]
    order, dots = [why.feature_names.index(name) for name in names], ax.collections[0]
    across, down = np.asarray(dots.get_offsets()).T.reshape(2, 4, -1)
    assert_allclose(across, why.values[:, order, 2].T)
    assert (np.diff(abs(across).mean(axis=1)) <= 0).all()
    assert (down.round() == np.arange(4)[:, None]).all()
    shades = dict(zip(names, dots.get_array().filled(np.nan).reshape(4, -1), strict=True))
    assert (shades["b"][TABLE["b"][::10].argmax()], shades["d"][0]) == (1, 0.5)
    assert np.isnan([*shades["c"], shades["$a^$"][0]]).all()


def test_a_row_or_an_output_that_is_not_there_is_refused(why):
    with pytest.raises(ValueError, match="no row 15"):
        plots.contributions(why, 15)
    with pytest.raises(ValueError, match=r'no output "7"\. Choose from "0", "1", "2"'):
        plots.summary(why, output=7)
    with pytest.raises(ValueError, match="one score"):
        plots.summary(why.select(), output=1)
