"""The ways in, each of which gives a WorkflowSpec: commands files, TOML, JSON, tables and Python."""
