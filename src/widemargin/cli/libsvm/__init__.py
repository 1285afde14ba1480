"""LIBSVM's programs: ``svm-train``, ``svm-predict`` and ``svm-scale``."""
