"""SVMs whose ``w`` is confined to the span of a few points, solved in the primal."""
