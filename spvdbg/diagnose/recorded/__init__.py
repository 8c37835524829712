"""Diagnoses a recording, from the values that its own device wrote."""
