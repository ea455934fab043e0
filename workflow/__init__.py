"""What the user asks for: reading it, checking it, and the job definitions that are stored."""
