"""Estimators that choose their parameters by cross-validation.

Ideas that do not pay:

- Smaller batches, to stay in the processor's cache, are no faster.
- Starting each fold from the last, or from the whole fit, has 0.4 to 1.2 times the speed of a cold batch.
- Starting from the neighbouring epsilon gains about a tenth, and sometimes loses.
- Folds at a ``tol`` of 0.03 are 1.1 to 1.3 times as fast, but move the scores by 0.1 points.
- Where under 80% of the support vectors are bounded, a start that is scaled by the root of C's growth, or
  extrapolated from two values of C, saves up to a quarter of the steps but at most 6% of the time.
- Factoring a fold while more of its bounds still change saves 5% at most, and scaling the bounds in place 2%.
"""
