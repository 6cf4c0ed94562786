"""A plan solved in symbols: a solver for each kind of block, the derived quantities, and the sections."""
