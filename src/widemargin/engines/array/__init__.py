"""The engine in NumPy, for kernel functions and precomputed matrices. Tests hold the others to it."""
