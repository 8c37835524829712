"""The reference executor. docs/reference-executor.md says how its parts fit together."""
