"""What a pipeline is before it runs: operators joined by data nodes, as plain picklable data."""
