"""What goes down to a solver and what comes back: `Problem`, `Budget` and `Solution`. Private."""
