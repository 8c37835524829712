"""`spvdbg hunt`: makes programs for TVM to compile, and hands over those that it gets wrong."""
