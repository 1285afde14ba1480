"""`AutoSVC` and `AutoSVR`: learners that choose their own method, kernel and ``C``.

`methods` chooses a step that makes features, and an ordinary learner with its settings. For a table:

1. `widemargin.io.table_features` turns each column into a few features.
2. `kernel_family` has the kernel's parameters, and the gradient by them. `likelihoods` says how likely a
   batch's targets are under a kernel.
3. `kernel_learning` draws the batches and takes the steps.
4. `large_tables` chooses between an exact fit and one of low rank.

Ideas that do not pay:

- Least squares on the labels of classes has 4 and 8 times the error in ranking, where a class is rare.
- Twice the ramps, or knots where a tree would split, give more error on most tables.
- Averaging the kernel's parameters, two runs' predictions, or ridge with an SVM gains at most 0.5%.
- A Student's t likelihood, or noise or amplitude that varies by row, gives 1.5% to 3% more error.
- Directions from the model's average gradients (xRFM), or four learnt combinations of the columns, save a
  tenth of the error on one smooth table, and add up to 1% over all.
- Finishing on batches of 900 rows saves 1.2% of the error, in over twice the time.
- Warping a skewed target saves up to 3% on some tables, and adds 7% over all.
- Choosing C from half, once and twice the learnt one saves at most 2.6%, for three fits.
- Sets that are never empty, or adaptive ones, cover the least sure rows better, but are 3% to 8% larger.
"""
