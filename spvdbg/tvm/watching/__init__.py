"""Sees each build and launch of a running TVM, and copies the buffers around each launch."""
