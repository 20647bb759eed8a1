"""The data model, errors, limits and filesystem helpers. It imports no other subpackage."""
