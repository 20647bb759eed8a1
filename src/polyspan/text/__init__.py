"""Text processing: layout, sentences, words, subword pieces, windows and batches."""
