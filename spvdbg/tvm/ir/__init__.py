"""TVM's IR: what each pass left of a function, and which call of it a launch belongs to."""
