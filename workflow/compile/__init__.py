"""The one compiler: it checks a WorkflowSpec and turns it into settings and a batch to store."""
