"""From checked data to a fitted model: the one path that the estimators and ``svm-train`` take."""
