"""Jobs over a whole corpus: extraction, conversion, inspection and the dictionary sweep."""
