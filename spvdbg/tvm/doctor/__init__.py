"""`spvdbg doctor`: checks a set-up, or explains a log."""
