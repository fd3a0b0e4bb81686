"""The names of what lies beyond an image's edges."""

from raydali.cpu.borders import Outside
from raydali.errors import ArgumentError

_SPELLINGS: dict[Outside, tuple[str, ...]] = {
    "constant": ("constant", "const"),
    "edge": ("clamp", "replicate", "edge"),
    "reflect": ("reflect", "reflect_1001", "reflect1001", "1001"),
    "reflect_101": ("reflect_101", "reflect101", "101"),
    "wrap": ("wrap",),
}


def border_named(argument: str, name: str) -> Outside:
    """DALI's operators spell the same borders in several ways. Each of ours takes them all."""
    for border, spellings in _SPELLINGS.items():
        if name.lower() in spellings:
            return border
    known = ", ".join(repr(spellings[0]) for spellings in _SPELLINGS.values())
    raise ArgumentError(f"`{argument}` must be one of {known}, but is {name!r}.")
