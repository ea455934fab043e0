"""A path of 1.0, which a process of that release imports when it first reads or writes a pack."""

import os

from walkaway.eventstore import packs

# In such a process `packs` is still the module of 1.0, and not yet a package.
packs.__path__ = [os.path.join(os.path.dirname(__file__), "packs")]

from walkaway.eventstore.packs.parquet import ParquetCodec  # noqa: E402

__all__ = ["ParquetCodec"]
