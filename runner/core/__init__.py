"""The runner's decisions. They reach the machine only through `ports`, so the simulator runs them too."""
