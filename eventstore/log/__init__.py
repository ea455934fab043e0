"""File operations that hold on a network filesystem: streams of commits, and jobs' output."""
