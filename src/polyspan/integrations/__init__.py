"""polyspan inside other libraries."""
