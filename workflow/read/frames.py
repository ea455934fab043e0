"""A sweep's rows from a DataFrame. It is known by its methods, so neither pandas nor Polars is imported."""

from typing import Any

from walkaway.common.errors import InputError


def is_frame(value: object) -> bool:
    return hasattr(value, "columns") and hasattr(value, "to_dict")


def frame_rows(frame: Any, where: str) -> list[dict[str, Any]]:
    # In pandas, set_index and groupby move columns into the index.
    levels = getattr(getattr(frame, "index", None), "names", ())
    if named := [name for name in levels if name is not None and name not in frame.columns]:
        frame = frame.reset_index(named)
    names = [str(name) for name in frame.columns]
    if len(set(names)) < len(names):
        raise InputError(f"{where}: two columns of the DataFrame have the same name. Rename one.")
    columns = []
    for name in frame.columns:
        column = frame[name]
        # As a Python float, the 32-bit 0.1 would be written 0.10000000149011612.
        values = list(column.to_numpy() if str(column.dtype).lower() == "float32" else column)
        for number, value in enumerate(values, 1):
            if not isinstance(value, str) and str(value) in ("None", "nan", "NaT", "<NA>"):
                raise InputError(
                    f"{where}: row {number} of the DataFrame has no value for {name!r}. Fill it in, or "
                    "drop the row or the column."
                )
        columns.append(values)
    return [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]
