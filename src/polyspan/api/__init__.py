"""The public functions. They import heavy modules late, so that `import polyspan` is fast."""
