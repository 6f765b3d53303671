"""The types of the flows' parameters: what Python may pass, and what Prefect's form asks for."""

import inspect
from collections.abc import Mapping
from typing import Annotated, Any, Literal, get_args

from pydantic import Field, GetPydanticSchema

from saliency_core.inputs.labels import Given
from saliency_core.io import urls
from saliency_core.io.settings import Settings, validate
from saliency_flows.cluster.handle import Cluster


class ClusterSettings(Settings):
    """Where to compute. By default, on as many workers as this machine can carry."""

    address: str | None = Field(None, description="A Dask scheduler, or a TOML file of Slurm jobs.")
    workers: int | None = Field(None, ge=1, description="CPU workers to start on this machine.")
    device: Literal["auto", "cpu", "cuda"] = Field("auto", description="Where the backbone runs.")


def in_form(kind: Any) -> GetPydanticSchema:
    """For `Annotated`: the type that JSON gives for a parameter that takes more from Python."""
    return GetPydanticSchema(lambda _, handler: handler.generate_schema(kind))


Location = Annotated[urls.Location, in_form(str)]
MaskValues = Annotated[Given, in_form(str | list[int | str] | None)]
Compute = Annotated[
    Cluster, in_form(ClusterSettings | None), Field(description="Where to compute.")
]
HERE: Any = None
"""The default of `cluster`: workers on this machine, for the length of the flow."""


def parsed(parameter: inspect.Parameter, value: Any) -> Any:
    """The value, with a dictionary turned into what it describes. Raises UsageError."""
    if parameter.name == "cluster" and not isinstance(value, Cluster):
        return Cluster(**dict(validate(value or {}, ClusterSettings, "Wrong cluster")))
    if isinstance(value, Mapping) and (kind := _settings_in(parameter.annotation)):
        return validate(value, kind, f"Wrong {parameter.name}")
    return value


def _settings_in(annotation: Any) -> type[Settings] | None:
    if isinstance(annotation, type) and issubclass(annotation, Settings):
        return annotation
    return next(filter(None, map(_settings_in, get_args(annotation))), None)
