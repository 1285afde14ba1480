"""Optimisation methods, one a file. Private."""
