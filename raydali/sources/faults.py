"""Says what is wrong with a container, and how to mend it."""

from raydali.errors import DatasetError

_COPY_AGAIN = "Copy, download or write it again."


class FormatError(DatasetError):
    """A parser's complaint. Whoever opened the container adds its name."""

    def __init__(self, reason: str, fix: str = _COPY_AGAIN) -> None:
        super().__init__(reason, fix)
        self.reason, self.fix = reason, fix

    def __str__(self) -> str:
        return f"{self.reason}. {self.fix}"

    def naming(self, path: str) -> DatasetError:
        return DatasetError(f"Cannot read {path}: {self}")
