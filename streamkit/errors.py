"""The one error that the command line shows without a traceback."""


class UserError(ValueError):
    """A mistake that the user can fix. The message names the file or setting, the fault, and the fix."""


def require(condition: bool, setting: str, value: object, expected: str) -> None:
    if not condition:
        raise UserError(f"{setting} must be {expected}, but is {value!r}.")
