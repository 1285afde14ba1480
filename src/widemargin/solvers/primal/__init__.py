"""Coordinate descent and Newton's method for a penalty plus a loss.

Ideas that do not pay:

- A sweep with float32 weights, gathers, 16-bit indices, or reordered rows or columns. Each gains about a
  tenth or less, and a fixed order of rows takes over 300 passes in place of 10.
- Two halves of a sweep on two threads, then averaged, take 10% to 45% more passes.
- Momentum saves no passes with a small C, and slows bundles of the plain hinge by half.
- Newton's method on two cores is mostly slower on text than sweeps on one.
- Diagonal or block corrections to the Nyström preconditioner mostly take more products, up to 1.9 times.
"""
