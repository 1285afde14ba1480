"""The engine in NumPy, for a kernel function whose matrix outgrows the cache. Tests hold the others to it."""
