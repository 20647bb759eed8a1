"""The entry point of `python -m polyspan`."""

from polyspan.cli.main import main

main()
