"""The user's test: the decorator and pytest's options, running it again, and what it leaves on disk."""
