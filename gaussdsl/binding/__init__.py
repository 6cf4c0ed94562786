"""From a graph and the sources of its data to a bound model: read, typed, laid out, sized and checked."""
