"""Coordinate descent and Newton's method for a penalty plus a loss."""
