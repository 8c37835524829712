"""What a worker does with one program: compiles it, and gives it to the Survey."""
