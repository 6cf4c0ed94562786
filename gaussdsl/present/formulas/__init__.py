"""Derivations on the page: one layout of terms, and a printer for each format."""
