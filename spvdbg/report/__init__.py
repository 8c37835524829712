"""Text, JSON, Markdown and HTML views of results."""
