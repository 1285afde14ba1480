import numpy as np
import pytest
from oracles import binary_optimum, features

from widemargin import SVR
from widemargin.kernels import Gaussian
from widemargin.solvers.interior_point import interior_point


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("squared", [True, False])
def test_it_reaches_the_primal_optimum(intercept, squared):
    rng = np.random.default_rng(0)
    y, C = np.resize([1.0, -1.0], 60), 100.0
    K = Gaussian(0.5)(rng.standard_normal((60, 2)) + 0.5 * y[:, None])
    H, signed = K + np.eye(60) * squared / (2 * C), y * (np.inf if squared else C)
    bounds = np.minimum(signed, 0), np.maximum(signed, 0)
    beta = interior_point(H, -y, np.zeros(60), *bounds, np.ones((int(intercept), 60)), lambda: False)
    optimum = binary_optimum(features(K), y, C, squared, intercept)
    assert y @ beta - beta @ H @ beta / 2 == pytest.approx(optimum, rel=1e-6)


def test_a_fit_that_nearly_interpolates_noise_converges():
    rng = np.random.default_rng(1)
    model = SVR(C=1e6, epsilon=0, gamma=0.1).fit(rng.standard_normal((500, 4)), rng.standard_normal(500))
    assert model.certificate_.converged.all()
