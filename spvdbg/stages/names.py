"""What a stage is called where no pass left it."""

SCHEDULE = "the schedule"
"""A Schedule that the user applied outside any pass."""
