"""SVMs whose ``w`` is confined to the span of a few points, solved in the primal.

Ideas that do not pay:

- A basis by randomly pivoted Cholesky, or of support vectors at random, is no better than a uniform one on
  most of five data sets. The greedy choice has the lowest objective on all five.
- Kept kernel values in 16 bits would fit twice the rows. They would save about a tenth of a fit that is two
  to four times too large, and the certificate would rest on values that are rounded 600 times as coarsely.
- Where costly rows have near copies, a uniform sample of four times the rows for the Hessian saves a quarter
  of the passes. Sampling by leverage saves over half.
"""
