"""One module for each family of commands. `cli.main` imports a module only when its command is run."""
