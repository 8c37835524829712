"""The export to AmberScript."""
