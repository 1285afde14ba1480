"""From a problem and checked data to a model: the one path that the estimators and the programs take."""
