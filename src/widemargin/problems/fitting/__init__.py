"""From checked data to a fitted kernel model: the one path that the estimators and ``svm-train`` take."""
