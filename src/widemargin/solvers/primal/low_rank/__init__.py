"""SVMs whose ``w`` is confined to the span of a few points, solved in the primal.

Ideas that do not pay:

- A basis by randomly pivoted Cholesky, or of support vectors at random, is no better than a uniform one on
  most of five data sets. The greedy choice has the lowest objective on all five.
"""
