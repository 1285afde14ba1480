"""Kernel functions, a test of Mercer's condition, and the explicit polynomial feature map."""

from widemargin.kernels.functions import Constant, Gaussian, Kernel, Linear, Polynomial, Product, Sigmoid, Sum

__all__ = ["Constant", "Gaussian", "Kernel", "Linear", "Polynomial", "Product", "Sigmoid", "Sum"]
