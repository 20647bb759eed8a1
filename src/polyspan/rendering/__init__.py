"""HTML, terminal output and plots."""
