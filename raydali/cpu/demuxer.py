"""Opens sound and video files with PyAV."""

from typing import Any


def open_container(file: Any, **arguments: Any) -> Any:
    """`av.open` for reading, whatever the encoding of the file's title and other tags."""
    import av

    # PyAV 19 takes any tags, and refuses this argument. It needs Python 3.12.
    if int(av.__version__.partition(".")[0]) < 19:
        arguments["metadata_errors"] = "ignore"
    return av.open(file, "r", **arguments)
