"""What the commands other than `bisect` print."""
