"""What only a recording needs: playing it back, replaying it elsewhere, and its hazards."""
