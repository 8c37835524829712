"""The host's part of a stage: its graph, its memory, and the launches that its functions make."""
