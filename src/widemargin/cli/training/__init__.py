"""The steps of ``train`` and ``compare``: folds, the search, the fit and the threshold."""
