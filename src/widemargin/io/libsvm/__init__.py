"""LIBSVM's data, model and range files, and its programs' ways of training and predicting."""
