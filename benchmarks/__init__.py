"""widemargin beside its peers. From the checkout's root: ``python -m benchmarks --help``.

A suite is a module with ``WORKLOADS``, the names that it answers to, and ``run(names, settings)``, which
yields tables. ``__main__`` lists the suites.
"""
