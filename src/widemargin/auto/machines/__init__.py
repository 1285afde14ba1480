"""`AutoSVC` and `AutoSVR`: learners that choose their own method, kernel and ``C``.

`methods` chooses by the data. For a table, `kernel_learning` fits the parameters of a `kernel_family` to one
of the `likelihoods`.
"""
