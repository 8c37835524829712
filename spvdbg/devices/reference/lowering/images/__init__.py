"""Image instructions, as reads and writes of buffers. So every check on those holds for texels too."""
