"""Judges, oracles, delta debugging, and the search for the first bad launch."""
