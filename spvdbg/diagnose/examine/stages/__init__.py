"""Finds the first of a compiler's stages that is wrong, and the statement in it."""
