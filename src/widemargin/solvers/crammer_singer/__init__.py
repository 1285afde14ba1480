"""Crammer and Singer's multiclass problem, under the working-set method's loop."""
