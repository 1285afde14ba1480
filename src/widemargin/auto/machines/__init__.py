"""`AutoSVC` and `AutoSVR`: learners that choose their own method, kernel and ``C``.

`methods` chooses a step that makes features, and an ordinary learner with its settings. For a table:

1. `widemargin.io.table_features` turns each column into a few features.
2. `kernel_family` has the kernel's parameters, and the gradient by them. `likelihoods` says how likely a
   batch's targets are under a kernel.
3. `kernel_learning` draws the batches and takes the steps.
4. `large_tables` chooses between an exact fit and one of low rank.
"""
