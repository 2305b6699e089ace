"""The one exception that nsml raises for input it cannot use."""


class InputError(ValueError):
    """Input that nsml cannot use. The message names the cause and, where there is one, the fix."""
