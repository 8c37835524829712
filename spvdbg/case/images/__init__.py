"""Images: buffers whose bytes are texels."""
