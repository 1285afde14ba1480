"""The working-set method for the kernel SVMs' duals."""
