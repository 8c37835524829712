"""Cases: the format, input patterns and comparison."""
