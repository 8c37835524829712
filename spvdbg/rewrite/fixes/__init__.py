"""Edits that may fix a fault. Each is only a proposal until a run has confirmed it."""
