import pytest
from random_fits import HONEST, case, verdict


@pytest.mark.parametrize("seed", range(120))
def test_a_random_fit_meets_the_stopping_rule_or_says_that_it_does_not(seed):
    drawn = case(seed)
    assert verdict(drawn) in HONEST, str(drawn)
