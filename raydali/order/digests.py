"""The digests in fingerprints. Saved state holds them, so their values never change."""

import hashlib
from collections.abc import Iterable

from raydali.batch import HostArray

_NUMBERS_AT_ONCE = 1 << 16


def digest_of(pieces: Iterable[bytes | memoryview]) -> str:
    """The digest of the pieces, one after another."""
    digest = hashlib.blake2b(digest_size=16)
    for piece in pieces:
        digest.update(piece)
    return digest.hexdigest()


def digest_of_numbers(numbers: HostArray, stored_as: str = "<i8") -> str:
    starts = range(0, len(numbers), _NUMBERS_AT_ONCE)
    return digest_of(
        numbers[start : start + _NUMBERS_AT_ONCE].astype(stored_as).tobytes() for start in starts
    )
