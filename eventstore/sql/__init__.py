"""History as SQL views, in DuckDB."""
