"""Decoders that turn the heads' outputs into entities and relations."""
