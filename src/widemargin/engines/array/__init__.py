"""The engine in NumPy, for a kernel function whose matrix outgrows the cache. Tests hold the others to it.

A working set's Gram matrix is computed afresh. Taking it from cached rows saves 11% of the values, but takes
a third more time.
"""
