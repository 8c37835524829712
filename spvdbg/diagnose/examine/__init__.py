"""Runs what it takes to find out why a case fails, or why a launch was flagged. It collects facts, and no verdict."""
