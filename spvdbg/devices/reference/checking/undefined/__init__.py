"""Follows undefined values, to tell those that can change a result from those that cannot."""
