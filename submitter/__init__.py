"""The role that decides, held under a lease: a loop that reads, plans, commits and then acts."""
