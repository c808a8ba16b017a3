"""The base class of fitted objects, whose fields and arrays a model file stores without pickle."""

from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, PlainSerializer, PlainValidator, SerializationInfo, ValidationInfo


def _serialize_array(array: NDArray[Any], info: SerializationInfo[list[NDArray[Any]]]) -> int:
    """Append `array` to the list in `info.context`, and return its index."""
    info.context.append(array)
    return len(info.context) - 1


def _deserialize_array(value: NDArray[Any] | int, info: ValidationInfo[list[NDArray[Any]]]) -> NDArray[Any]:
    return info.context[value] if isinstance(value, int) else np.asarray(value, order="C")


Array = Annotated[NDArray[Any], PlainValidator(_deserialize_array), PlainSerializer(_serialize_array)]


class SerializableModel(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", ser_json_inf_nan="constants")
