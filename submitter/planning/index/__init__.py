"""The submitter's index of ready and blocked jobs. It decides nothing, and can be rebuilt from the state."""
