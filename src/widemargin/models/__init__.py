"""Fitted functions, free of scikit-learn: scores, votes and probabilities. Private."""
