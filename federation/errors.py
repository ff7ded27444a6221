"""Errors whose text is written for users and is safe to send away from a site."""


class FedsurvError(Exception):
    """An expected failure, with its cause and remedy.

    The message never holds a patient's value, so it may reach the coordinator. Row numbers and cell
    contents belong in `private`, which is shown only to someone at the site.

    Args:
        message: the cause and remedy.
        private: details for the site alone.

    Examples:
        >>> import fedsurv
        >>> try:
        ...     fedsurv.fit_curves({})
        ... except fedsurv.FedsurvError as error:
        ...     print(error)
        `sites` must be {name: (X, y)}, for at least one site.
    """

    def __init__(self, message: str, *, private: str = "") -> None:
        super().__init__(message)
        self.private = private


class InputError(FedsurvError, ValueError):
    """Data or settings that cannot be used as they are. Trying again does not help.

    Args:
        message: the cause and remedy.
        private: details for the site alone.

    Examples:
        >>> import fedsurv
        >>> isinstance(fedsurv.InputError("`age` is empty; fill it."), ValueError)
        True
    """


class ProtocolError(FedsurvError):
    """A message from another party that is damaged, oversized or of another format or study."""


class PolicyError(FedsurvError):
    """A request or a reply that the site's disclosure policy forbids."""
