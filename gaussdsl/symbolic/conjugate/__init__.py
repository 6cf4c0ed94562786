"""Conjugate pairs, from the families' own records."""
