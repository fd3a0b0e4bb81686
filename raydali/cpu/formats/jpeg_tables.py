"""Checks the segments that define a JPEG file's tables, given their `body` and its `start` in the file."""

from raydali.batch import HostArray
from raydali.jit import compiled


@compiled
def note_quantisation_tables(body: HostArray, start: int, tables: HostArray) -> bool:
    """Sets `tables[slot]` to the offset of the byte that gives each table's precision."""
    at = 0
    while at < len(body):
        precision, slot = body[at] // 16, body[at] % 16
        if precision > 1 or slot > 3:
            return False
        tables[slot] = start + at
        at += 129 if precision else 65
    return at == len(body)


@compiled
def note_huffman_tables(body: HostArray, start: int, tables: HostArray) -> bool:
    """Sets `tables[2 * slot + is_ac]` to the offset of each table's 16 counts."""
    at = 0
    while at + 17 <= len(body):
        is_ac, slot = body[at] // 16, body[at] % 16
        symbols, free_codes = 0, 1
        for length in range(1, 17):
            symbols += body[at + length]
            free_codes = 2 * free_codes - body[at + length]
            if free_codes < 1:  # The code of all ones is reserved.
                return False
        end = at + 17 + symbols
        if is_ac > 1 or slot > 3 or symbols > 256 or end > len(body):
            return False
        if not is_ac and symbols and body[at + 17 : end].max() > 15:
            return False
        tables[2 * slot + is_ac] = start + at + 1
        at = end
    return at == len(body)
