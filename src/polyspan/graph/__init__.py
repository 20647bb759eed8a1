"""Knowledge graphs: entity linking across documents, and export to graph formats."""
