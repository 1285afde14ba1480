"""Each formulation as a quadratic QP or a loss, with its certificate. Private."""
