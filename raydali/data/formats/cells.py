"""What a column of a CSV file holds, told from the text of its cells."""

import contextlib
import os
from collections.abc import Sequence
from typing import Any

from raydali.batch import Batch
from raydali.data.arrays import Column
from raydali.data.fields import bytes_from_arrow
from raydali.sources.files.list_dialect import Paths, is_file_name
from raydali.sources.storage.names import Names

_PROBED_CELLS = 16
_ABSENT = r"(?i)^(|na|n/a|#n/a|<na>|nan|null|none)$"
# Only what a number prints as: 007, 0x10 and twenty digits are ids, which would lose their identity.
_WHOLE = r"[-+]?(0|[1-9][0-9]{0,18})"
_FORMS = (
    ("bool", r"(?i:true|false)"),
    ("int64", _WHOLE),
    ("float64", rf"({_WHOLE}([.,][0-9]*)?|[-+]?\.[0-9]+)([eE][-+]?[0-9]+)?|[-+]?(?i:inf|infinity)"),
)
_THOUSANDS = r"[-+]?([1-9][0-9]{0,2},[0-9]{3}|[0-9]+)"
"""Where all cells are like 1,250 or 980, a comma may mark decimals or thousands."""


def names_in(chunks: Sequence[Any], root: str) -> Names | None:
    """The files that the cells name, if any of the first does name one."""
    import pyarrow as pa
    import pyarrow.compute as pc

    cells, paths = pa.concat_arrays(chunks), Paths(root)
    probed = cells.filter(pc.not_equal(cells, b""))[:_PROBED_CELLS].to_pylist()
    if not any(is_file_name(os.fsdecode(cell), paths) for cell in probed):
        return None
    batch = bytes_from_arrow(cells)
    if ((batch.data == ord("\\")) | (batch.data > 127)).any():
        batch = Batch.from_text(map(paths.respelled, batch.texts()))
    return Names.cut_from(batch.data, batch.offsets[:-1], batch.shapes[:, 0])


def values_in(chunks: Sequence[Any]) -> Column:
    """Booleans, whole numbers, fractions or text, whichever all the cells are."""
    import pyarrow as pa
    import pyarrow.compute as pc

    cells = pa.concat_arrays(chunks)
    present = pc.if_else(pc.match_substring_regex(cells, _ABSENT), None, cells)

    def all_are(form: str) -> bool:
        return bool(pc.all(pc.match_substring_regex(present, f"^({form})$")).as_py())

    kind = next((kind for kind, form in _FORMS if all_are(form)), None)
    if kind is not None and not (kind == "float64" and all_are(_THOUSANDS)):
        numbers = pc.replace_substring(pc.replace_substring_regex(present, r"^\+", ""), ",", ".")
        with contextlib.suppress(pa.ArrowInvalid):  # Some numbers of 19 digits do not fit.
            return Column.of_arrow(numbers.view(pa.large_string()).cast(kind))
    return Column.of_arrow(cells.view(pa.large_string()))
