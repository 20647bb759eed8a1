"""The command-line interface. Only this package prints or exits.

A command's docstring is its help text, and its parameters are documented by their options.
"""
