"""``python -m widemargin`` is the ``widemargin`` command."""

from widemargin.cli import main

if __name__ == "__main__":
    main()
