"""What `launches`, `save`, `print`, `try` and `apply` say, as text and as JSON."""
