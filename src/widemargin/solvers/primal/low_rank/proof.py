"""A higher dual bound from the rows whose kernel values are kept, which saves passes over the others.

The coefficients that the weights give leave a gap of ``½‖g‖²``, where ``g`` is the gradient. The distance
from the optimum is only about ``½ gᵀH⁻¹g``, and ``H`` grows with the rows. So with many rows, the last steps
would change the proof and hardly the model.

Any coefficients within their bounds give a proof. The costly rows therefore hold theirs, which makes their
loss linear, and the objective that remains is minimised in cheap passes. That leaves a gap of about
``½ gᵀH_kept⁻¹g``. The weights that it finds are not used.
"""

from widemargin._arrays import Floats, dot
from widemargin.solvers.primal.low_rank.parts import Part, Sums
from widemargin.solvers.primal.low_rank.rows import WORK_OF_COSTLY_VALUE, Rows
from widemargin.solvers.primal.newton_system import Operator, Secant, quasi_newton_product

# A proof seldom takes more steps than this.
_MOST_STEPS = 20


def proof_from_kept_rows(
    rows: Rows, weights: Floats, sums: Sums, inverse: Operator, wanted: float
) -> float | None:
    """A dual objective of at least ``wanted``, or None. ``inverse`` is of the Hessian of all the rows.

    That Hessian is the larger, so its steps are short and need no line search.
    """
    point, gradient, pairs = weights, sums.gradient(weights), list[Secant]()
    # The attempt may cost as much as the one pass over the costly rows that it would save.
    affordable = WORK_OF_COSTLY_VALUE * rows.costly // max(len(rows.points) - rows.costly, 1)
    for _ in range(min(affordable, _MOST_STEPS)):
        step = quasi_newton_product(pairs, inverse, -gradient)
        # The dual objective rises to meet this value, which only falls.
        if not sums.lagrangian(point) + dot(step, gradient) / 2 >= wanted:
            break
        point = point + step
        sums = rows.total(Part.trial, point - weights)
        if (dual := sums.dual()) >= wanted:
            return dual
        before, gradient = gradient, sums.gradient(point)
        if (bend := dot(step, gradient - before)) > 0:
            pairs.append((step, gradient - before, bend))
    return None
