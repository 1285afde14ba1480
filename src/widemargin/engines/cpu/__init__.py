"""The default engine: the C++ core on this machine's cores."""
