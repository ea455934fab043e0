"""The runner's and the submitter's processes: the only place where the two meet each other and a back end."""
