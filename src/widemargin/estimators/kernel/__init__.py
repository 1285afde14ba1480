"""The kernel SVMs."""
