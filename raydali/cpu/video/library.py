"""PyAV, which is an extra."""

from typing import Any

from raydali.errors import OperatorError


def pyav() -> Any:
    try:
        import av
    except ImportError:
        raise OperatorError("Video needs PyAV. In raydali's checkout, run: pip install '.[video]'") from None
    return av
