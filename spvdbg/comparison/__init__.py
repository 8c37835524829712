"""Runs and the Survey; judges, oracles, and the search for the fewest edits."""
