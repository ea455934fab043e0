"""What is on disk: events, commits, paths and versions. A change here must keep older folders readable."""
