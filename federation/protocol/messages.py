"""Typed messages, encoded as versioned JSON plus plain arrays. Decoding never runs the sender's code."""

import json
from typing import Annotated, Any, TypeVar

import numpy as np
import safetensors.numpy
from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError
from safetensors import SafetensorError

from federation.errors import ProtocolError

FORMAT = 1
MAX_BYTES = 512 * 2**20

_ARRAY = "\0array"


def _array_of(dtype: type) -> BeforeValidator:
    def convert(value: Any) -> np.ndarray:
        given = np.asarray(value)
        if given.dtype.kind not in "biuf" or not np.isfinite(given).all():
            raise ValueError("an array must hold finite numbers")
        with np.errstate(over="ignore", invalid="ignore"):
            array: np.ndarray = np.asarray(given, dtype=dtype, order="C")
        if array.dtype != given.dtype:
            kept = np.isfinite(array) if array.dtype.kind == "f" else array == given
            if not kept.all():
                raise ValueError(f"an array must fit {array.dtype}")
        return array

    return BeforeValidator(convert)


Float64s = Annotated[np.ndarray, _array_of(np.float64)]
Float32s = Annotated[np.ndarray, _array_of(np.float32)]
Int64s = Annotated[np.ndarray, _array_of(np.int64)]
Int32s = Annotated[np.ndarray, _array_of(np.int32)]
Int16s = Annotated[np.ndarray, _array_of(np.int16)]
UInt64s = Annotated[np.ndarray, _array_of(np.uint64)]
UInt32s = Annotated[np.ndarray, _array_of(np.uint32)]
UInt8s = Annotated[np.ndarray, _array_of(np.uint8)]
Bools = Annotated[np.ndarray, _array_of(np.bool_)]


class Message(BaseModel):
    """Anything that travels between parties.

    The array types above fix dtypes and refuse NaN and infinity. A subclass checks its shapes and index
    ranges in a validator, which runs on arrival, before any kernel sees the arrays. In memory the sites
    share one decoded request, so nobody writes to a message's arrays.
    """

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        arbitrary_types_allowed=True,
        hide_input_in_errors=True,
        defer_build=True,
    )


class Nothing(Message):
    """The request of a step that takes no arguments."""


M = TypeVar("M", bound=Message)


def encode(message: Message) -> bytes:
    """The same message always gives the same bytes."""
    arrays: dict[str, np.ndarray] = {}

    def set_aside(array: np.ndarray) -> dict[str, str]:
        arrays[key := str(len(arrays))] = array
        return {_ARRAY: key}

    text = json.dumps({"format": FORMAT, "fields": message.model_dump()}, default=set_aside, allow_nan=False)
    return safetensors.numpy.save({"json": np.frombuffer(text.encode(), dtype=np.uint8), **arrays})


def decode(kind: type[M], data: bytes, sender: str) -> M:
    """Validate bytes from another party. `sender` opens the error message, as in "Site north"."""
    if len(data) > MAX_BYTES:
        raise ProtocolError(f"{sender} sent a message over the limit of {MAX_BYTES // 2**20} MB.")
    try:
        arrays = safetensors.numpy.load(data)
        document = json.loads(
            arrays["json"].tobytes(),
            object_hook=lambda item: arrays[item[_ARRAY]] if _ARRAY in item else item,
        )
        version, fields = int(document["format"]), document["fields"]
    except (SafetensorError, KeyError, TypeError, ValueError, OverflowError, RecursionError):
        raise ProtocolError(f"{sender} sent a damaged message, or one that is not fedsurv's.") from None
    if version != FORMAT:
        raise ProtocolError(
            f"{sender} uses message format {version}, not {FORMAT}; "
            "install the same fedsurv release on both sides."
        )
    try:
        return kind.model_validate(fields)
    except ValidationError as error:
        raise ProtocolError(
            f"{sender} sent an invalid {kind.__name__}: {error.errors()[0]['msg']}."
        ) from None
