from support.command import command  # noqa: F401
