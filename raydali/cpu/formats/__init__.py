"""Image formats. The module named after each has `read_header`, which decodes nothing, and `decode`.

`decode` is given `room`, the array that the finished image will lie in, and decodes into it where the stored
pixels fit. In the usual case they are what was asked for, and nothing is copied.
"""
