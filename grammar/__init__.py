"""The grammar of the gaussdsl language."""
