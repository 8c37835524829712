"""Shrinks what TVM gets wrong to a script that needs only TVM and NumPy."""
