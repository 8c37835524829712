"""The passes that add the checks to a lowered shader."""
