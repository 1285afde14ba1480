from dataclasses import replace

import numpy as np
import pytest
from random_fits import HONEST, MOST_WARNED, case, verdict

from widemargin import SVC


@pytest.mark.slow
def test_random_fits_have_true_certificates_and_few_fall_short():
    verdicts = {seed: verdict(case(seed)) for seed in range(120)}
    assert not {f"{seed}: {found}: {case(seed)}" for seed, found in verdicts.items() if found not in HONEST}
    assert list(verdicts.values()).count("warned") <= MOST_WARNED * len(verdicts)


@pytest.mark.parametrize(
    "seed",
    [
        pytest.param(381, id="SVR's variables cancel"),
        pytest.param(918, id="NuSVR's variables cancel"),
        pytest.param(3367, id="NuSVR's variables cancel, with an outlier"),
        pytest.param(3636, id="rounding swamps a fit with no free variable"),
        pytest.param(3925, id="steps go round in a circle"),
        pytest.param(6191, id="the intercept takes back a large offset"),
        pytest.param(7307, id="rounding could free variables at their bounds"),
        pytest.param(7465, id="a large C feels the offset's rounding"),
        pytest.param(8325, id="a hard margin stalls on Gaussian values near 1"),
        pytest.param(9363, id="float32 errs among the longest points"),
        pytest.param(13228, id="a hard margin's error is underestimated"),
        pytest.param(14479, id="the partial sums of w are large"),
        pytest.param(23455, id="rounds gain next to nothing near the rounding error"),
        pytest.param(28520, id="SVR's differences are measured with their rounding"),
        pytest.param(41447, id="a hard margin's coefficients reach 1e11"),
        pytest.param(41848, id="w is rounded, but the free rows are zero"),
        pytest.param(43191, id="NuSVR's sum is not quite zero"),
        pytest.param(43676, id="the errors of one feature do not cancel"),
        pytest.param(60237, id="only rows without weight vary"),
        pytest.param(47908, id="rounding swamps a joint problem", marks=pytest.mark.slow),
        pytest.param(52914, id="a joint problem's kernel values span 21 digits", marks=pytest.mark.slow),
    ],
)
def test_hard_cases_end_with_true_certificates(seed):
    drawn = case(seed)
    drawn.model.set_params(max_iter=2_000_000)
    assert verdict(drawn) in HONEST
    assert np.max(drawn.model.n_iter_) < 2_000_000


@pytest.mark.parametrize("seed", [1517, 1683])
def test_rounding_that_is_small_beside_the_objective_is_no_reason_to_warn(seed):
    assert verdict(case(seed)) == "converged"


@pytest.mark.parametrize(("share", "expected"), [(1.0, "warned"), (0.5, "understated gap")])
def test_a_warning_does_not_excuse_a_false_gap(share, expected):
    class Flattering(SVC):
        def fit(self, *arguments):
            told = super().fit(*arguments).certificate_
            self.certificate_ = replace(told, gap=share * told.gap)

    assert verdict(replace(case(0), model=Flattering(max_iter=2))).startswith(expected)
