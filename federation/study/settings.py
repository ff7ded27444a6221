"""The base of everything that users write: study files, site files and API options."""

from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from federation.errors import InputError
from federation.study.documents import explain


class Settings(BaseModel):
    """Immutable, and strict about names, so that a misspelt key is an error."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)

    @classmethod
    def from_keywords(cls, /, **keywords: Any) -> Self:
        """Validate a caller's arguments. NumPy's numbers count as Python's, as in a parameter grid."""
        plain = {
            name: value.tolist() if hasattr(value, "tolist") else value for name, value in keywords.items()
        }
        try:
            return cls(**plain)
        except ValidationError as error:
            raise InputError("\n".join(explain(error, cls))) from None
