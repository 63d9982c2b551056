"""The number of the format that models are saved in."""

FORMAT = 3
_OLDEST_FORMAT = 2


class UnknownFormatError(ValueError):
    """The model may be whole, but this version cannot read it."""


def check_format(version: int) -> None:
    """Refuse a format that this version does not read."""
    if not _OLDEST_FORMAT <= version <= FORMAT:
        advice = " Upgrade gputrees." if version > FORMAT else ""
        raise UnknownFormatError(
            f"This model has format {version}, and this version of gputrees reads "
            f"formats {_OLDEST_FORMAT} up to {FORMAT}.{advice}"
        )
