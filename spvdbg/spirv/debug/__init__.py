"""What a shader says of its own source: files, lines and names. Nothing here opens a file."""
