"""Old names that DALI still accepts."""

__all__: list[str] = []
