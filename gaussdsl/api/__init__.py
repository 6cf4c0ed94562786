"""The public objects, whose verbs are short pipelines through the other layers."""
