"""What the submitter does to the world after a commit: scheduler calls, hooks and packing."""
