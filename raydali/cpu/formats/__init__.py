"""One module an image format. Each has `read_header`, which decodes nothing, and `decode`."""
