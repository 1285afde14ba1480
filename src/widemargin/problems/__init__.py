"""Each formulation as a quadratic program or a loss, with its certificate. Private."""
