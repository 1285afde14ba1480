from dataclasses import replace

import pytest
from random_fits import HONEST, MOST_WARNED, case, verdict

from widemargin import SVC


def test_random_fits_have_true_certificates_and_few_fall_short():
    verdicts = {seed: verdict(case(seed)) for seed in range(120)}
    assert not {f"{seed}: {found}: {case(seed)}" for seed, found in verdicts.items() if found not in HONEST}
    assert list(verdicts.values()).count("warned") <= MOST_WARNED * len(verdicts)


@pytest.mark.parametrize(("share", "expected"), [(1.0, "warned"), (0.5, "understated gap")])
def test_a_warning_does_not_excuse_a_false_gap(share, expected):
    class Flattering(SVC):
        def fit(self, *arguments):
            told = super().fit(*arguments).certificate_
            self.certificate_ = replace(told, gap=share * told.gap)

    assert verdict(replace(case(0), model=Flattering(max_iter=2))).startswith(expected)
