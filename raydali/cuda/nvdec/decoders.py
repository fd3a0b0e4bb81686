"""NVDEC's decoders. One takes far longer to make than a clip to decode, so they are kept and reconfigured."""

from __future__ import annotations

import ctypes
import threading
from typing import NamedTuple

from raydali.cuda.nvdec.library import (
    CHROMA_420,
    NV12,
    P016,
    Creation,
    Format,
    Reconfiguration,
    call,
    capabilities,
)
from raydali.printable import warn_once

MEMORY = 512 << 20
"""What all decoders may take together."""
_SIZE_STEP = 128  # Videos of about one size share a decoder.
_DEDICATED_ENGINE = 4
_OUT_OF_MEMORY = 2


class Capacity(NamedTuple):
    """The streams that a decoder can be reconfigured for."""

    codec: int
    extra_bits: int
    width: int
    height: int
    surfaces: int

    @classmethod
    def suiting(cls, form: Format) -> Capacity:
        width, height = (-(-side // _SIZE_STEP) * _SIZE_STEP for side in (form.width, form.height))
        return cls(form.codec, form.extra_bits, width, height, form.surfaces)

    def covers(self, other: Capacity) -> bool:
        return self[:2] == other[:2] and all(a >= b for a, b in zip(self[2:], other[2:], strict=True))

    @property
    def nbytes(self) -> int:
        """The driver does not tell. This fits what decoders of H.264 take on an H200."""
        return (2 << 20) + (self.surfaces + 3) * self.width * self.height * (4 if self.extra_bits else 2)


class Decoder:
    """It puts out whole coded pictures, which it must not scale.

    Attributes:
        handle: Null until it has been configured.
    """

    def __init__(self, capacity: Capacity) -> None:
        self.capacity, self.handle, self._size = capacity, ctypes.c_void_p(), (0, 0)

    def configure(self, width: int, height: int) -> bool:
        """Whether it is now ready for pictures of this size."""
        if (width, height) == self._size:
            return True
        capacity, self._size = self.capacity, (width, height)
        sizes = {"width": width, "height": height, "target_width": width, "target_height": height}
        common = {**sizes, "surfaces": capacity.surfaces, "display_area": (0, 0, width, height)}
        if self.handle:
            error = call("cuvidReconfigureDecoder", self.handle, ctypes.byref(Reconfiguration(**common)))
        else:
            creation = Creation(
                **common,
                codec=capacity.codec,
                chroma=CHROMA_420,
                flags=_DEDICATED_ENGINE,
                extra_bits=capacity.extra_bits,
                max_width=capacity.width,
                max_height=capacity.height,
                surface_format=P016 if capacity.extra_bits else NV12,
                outputs=1,
            )
            error = call("cuvidCreateDecoder", ctypes.byref(self.handle), ctypes.byref(creation))
        if error:
            cause = "the GPU's memory is full" if error == _OUT_OF_MEMORY else f"CUDA error {error}"
            warn_once(f"NVDEC could not set up a decoder ({cause}), so the cores decode that clip.")
        return not error

    def destroy(self) -> None:
        if self.handle:
            call("cuvidDestroyDecoder", self.handle)


class Decoders:
    """Lends decoders to threads, within `MEMORY`. Those that have been idle longest make way."""

    def __init__(self, gpu: int) -> None:
        self._gpu, self._bytes, self._changed = gpu, 0, threading.Condition()
        self._idle: list[Decoder] = []

    def take(self, form: Format) -> Decoder | None:
        """One that is ready for such pictures, if there can be one. It waits for the memory."""
        needed, can = Capacity.suiting(form), capabilities(self._gpu, form.codec, form.extra_bits)
        if needed.nbytes > MEMORY or not can.admit(needed.width, needed.height):
            return None
        if (decoder := self._with_room(needed)).configure(form.width, form.height):
            return decoder
        self._discard(decoder)
        return None

    def give_back(self, decoder: Decoder) -> None:
        with self._changed:
            self._idle.append(decoder)
            self._changed.notify_all()

    def trim(self) -> None:
        with self._changed:
            while self._idle:
                self._discard(self._idle.pop())

    def _with_room(self, needed: Capacity) -> Decoder:
        with self._changed:
            while not (fitting := [it for it in self._idle if it.capacity.covers(needed)]):
                if self._bytes + needed.nbytes <= MEMORY:
                    self._bytes += needed.nbytes
                    return Decoder(needed)
                if self._idle:
                    self._discard(self._idle.pop(0))
                else:
                    self._changed.wait()
            self._idle.remove(decoder := min(fitting, key=lambda it: it.capacity.nbytes))
            return decoder

    def _discard(self, decoder: Decoder) -> None:
        decoder.destroy()
        with self._changed:
            self._bytes -= decoder.capacity.nbytes
            self._changed.notify_all()
