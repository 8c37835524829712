"""The author's loop: list a case's launches, look into one, and try an edited shader. Nothing here gives a verdict."""
