"""From a failing case to a proven cause."""
