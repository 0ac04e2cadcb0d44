"""The one error that users see without a traceback."""


class InputError(Exception):
    """Something the user can fix. The message gives the cause and the remedy."""


class NoRows(InputError):
    """A table with only its header. In scoring, that is a day without units."""
