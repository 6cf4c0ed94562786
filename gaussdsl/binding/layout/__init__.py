"""Where the elements of a model are: shapes, labels and axes."""
