"""From a graph and the sources of its data to a problem: read, laid out, sized and checked."""
