"""The working-set method for the kernel SVMs' duals.

Ideas that do not pay:

- SMO on blocks of 16 variables, chosen by first order. Steps are cheaper, but up to six times as many.
- Over-relaxing SMO's steps saves a fifth of them, where blocks save two thirds of the kernel rows.
- Blocks of the worst violators and their best partners, in place of neighbours, need more rows than SMO.
- Momentum between blocks saves a sixth of the rows at best, for much more code. Between the sweeps of a
  squared loss it removes 2% of the error.
- Keeping kernel rows in block descent. A value takes 0.4 ns to read and 0.75 to compute: no clear gain.
- An active-set method that factors at each step needs 10 to over 25 factors, and cycles from a far start.
- An earlier factor on stiff problems takes 1 to 1.2 times as long, or needs a second factor.
- Tighter inner solves or larger first sets leave the serial share of a short fit as it is.
- A batch's Gram rows, for its own moves in a sweep, save 2% of a large squared hinge, and slow smaller ones.
- Skipping the working set's columns in a move could save 0.4% to 4% of a fit, less the packing of the others.
"""
