"""`python -m sweeps` is the `blacksmith` command."""

from sweeps.cli import main

main()
