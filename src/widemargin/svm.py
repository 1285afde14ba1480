"""The names of `sklearn.svm`, so that ``from widemargin import svm`` replaces ``from sklearn import svm``."""

from widemargin import SVC, SVR, LinearSVC, LinearSVR, NuSVC, NuSVR, OneClassSVM, l1_min_c

__all__ = ["SVC", "SVR", "LinearSVC", "LinearSVR", "NuSVC", "NuSVR", "OneClassSVM", "l1_min_c"]
