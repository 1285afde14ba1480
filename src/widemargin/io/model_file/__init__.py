"""The model file, which holds a fitted model and no code."""
