"""The TOML file that describes Slurm jobs."""

import re
from typing import Annotated, Self

from dask.utils import parse_bytes
from pydantic import Field, field_validator, model_validator

from saliency_core.io.settings import Settings

# These go into #SBATCH lines, which have no quoting.
Word = Annotated[str, Field(pattern=r"^[\w.,:@+-]+$")]
Line = Annotated[str, Field(pattern=r"^-[^\n]+$")]


class Jobs(Settings):
    """Jobs of one kind."""

    jobs: int = Field(1, ge=1)
    cores: int = Field(1, ge=1)
    memory: str
    walltime: str = "01:00:00"
    partition: Word | None = None
    directives: tuple[Line, ...] = ()

    @field_validator("memory")
    @classmethod
    def _has_a_unit(cls, memory: str) -> str:
        if parse_bytes(memory) < 10**8:
            raise ValueError('give the memory of one job with its unit, such as "16GB"')
        return memory

    @field_validator("walltime")
    @classmethod
    def _is_a_time(cls, walltime: str) -> str:
        if not re.fullmatch(r"(\d+-)?\d+:\d\d:\d\d", walltime):
            raise ValueError('give it as "HH:MM:SS" or "D-HH:MM:SS"')
        return walltime


class GpuJobs(Jobs):
    gres: Word = "gpu:1"


class SlurmSettings(Settings):
    cpu: Jobs | None = None
    gpu: GpuJobs | None = None
    account: Word | None = None
    interface: Word | None = None
    folder: str = "slurm-logs"
    python: str | None = None
    setup: tuple[str, ...] = ()

    @model_validator(mode="after")
    def _has_jobs(self) -> Self:
        if not (self.cpu or self.gpu):
            raise ValueError("it needs a [cpu] table, a [gpu] table or both")
        return self
