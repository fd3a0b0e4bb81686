"""The digests in fingerprints. Saved state holds them, so their values never change."""

import hashlib
from collections.abc import Iterable

from raydali.batch import HostArray


def digest_of(pieces: Iterable[bytes | memoryview]) -> str:
    """The digest of the pieces, one after another."""
    digest = hashlib.blake2b(digest_size=16)
    for piece in pieces:
        digest.update(piece)
    return digest.hexdigest()


def digest_of_numbers(numbers: HostArray, stored_as: str = "<i8") -> str:
    return digest_of([numbers.astype(stored_as).tobytes()])
