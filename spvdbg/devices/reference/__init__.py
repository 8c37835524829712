"""The reference executor. docs/architecture/executor.md says how its parts fit together."""
