"""Compares each launch with what a good run, or a good shader, does on the same inputs."""
