"""The names of `sklearn.svm`, so that ``from widemargin import svm`` replaces ``from sklearn import svm``."""

from widemargin import SVC, SVR, LinearSVC, LinearSVR, NuSVC, NuSVR, OneClassSVM

__all__ = ["SVC", "SVR", "LinearSVC", "LinearSVR", "NuSVC", "NuSVR", "OneClassSVM"]
