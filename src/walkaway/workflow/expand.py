"""A path of 1.0, which a process of that release imports when it first expands a sweep."""

import os
from typing import Any

import msgspec

from walkaway.workflow import catalog

# In such a process `catalog` is still the module of 1.0, and not yet a package.
catalog.__path__ = [os.path.join(os.path.dirname(__file__), "catalog")]

from walkaway.workflow.catalog import expand  # noqa: E402
from walkaway.workflow.model.batch import Swept  # noqa: E402
from walkaway.workflow.patterns import todays_grid  # noqa: E402


def SweptJobs(source: Any, grid: Any, *rest: Any) -> expand.SweptJobs:
    return expand.SweptJobs(msgspec.convert(msgspec.to_builtins(source), Swept), todays_grid(grid), *rest)
