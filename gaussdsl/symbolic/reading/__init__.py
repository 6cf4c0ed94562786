"""The model's text as terms: ranks, sizes, plates and expressions."""
