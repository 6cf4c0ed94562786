"""From files, frames and Python objects to tables.

The reader of each format yields `RawBatch`es, whose columns are still in the source's own types.
`reading` picks the reader, and converts each `Column` to numbers or labels.
"""
