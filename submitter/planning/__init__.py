"""Every decision of the submitter. It takes state and facts, and has no clock, store or scheduler."""
