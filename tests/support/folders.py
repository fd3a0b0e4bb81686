"""Folders whose files hold their own names."""

from raydali import fn
from support import containers as c
from support.formats import pairs, read


def tree(root, *names):
    for name in names:
        c.write(root / name, name.encode())
    return root


def listing(root, **arguments):
    """Each file's name and label."""
    found = pairs(read(lambda: fn.readers.file(file_root=root, **arguments)))
    return [(name.decode(), label) for name, label in found]
