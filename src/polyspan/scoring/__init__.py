"""Precision, recall and F1 of predicted annotations, with error analysis and significance tests."""
