"""Who computes kernel values. Private."""
