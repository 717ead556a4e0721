"""Defines the two failures that a caller is expected to handle."""


class InputError(ValueError):
    """A file or setting cannot be used. The message names the cause and the fix.

    A setting stands in backticks, as in `depth` or `depth=7`, so that a command can show it as its flag.
    """


class IntegrityError(RuntimeError):
    """A stored or computed value is not what it must be."""


def require_format(found: object, known: int, what: object) -> None:
    """Refuses a stored format that this version cannot read."""
    if not isinstance(found, int) or found < 1:
        raise IntegrityError(f"{what} is damaged: it has no format version.")
    if found > known:
        raise InputError(
            f"{what} has format {found}, and this version reads up to format {known}. Upgrade treeheap_jax."
        )
