"""Reading the streams and the packs in the one order of history."""
