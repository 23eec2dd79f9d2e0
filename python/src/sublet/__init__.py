"""Places jobs on a sublet grid, and reports demand to its sites."""

from ._client import Grid, Site
from ._types import Demand, Ended, Error, Invalid, Job, NotFound, Refused, Timeout, Unavailable

__all__ = [
    "Demand",
    "Ended",
    "Error",
    "Grid",
    "Invalid",
    "Job",
    "NotFound",
    "Refused",
    "Site",
    "Timeout",
    "Unavailable",
]
