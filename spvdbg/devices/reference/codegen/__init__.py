"""From a checked shader to machine code."""
