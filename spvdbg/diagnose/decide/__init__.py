"""From the survey and the evidence to a verdict, with nothing run. docs/verdicts.md has the same rules in words."""
