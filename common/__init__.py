"""Small helpers that every package may use. Nothing here imports the rest of walkaway."""
