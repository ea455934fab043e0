"""Reading stored batches back: any job's definition by its id or name, with sweeps expanded on demand."""
