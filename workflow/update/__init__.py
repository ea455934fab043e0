"""Works out what must change for a workflow to match its edited file. Nothing here reads state or writes."""
