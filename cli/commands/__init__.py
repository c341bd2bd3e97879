"""One module per command. Each imports the library only when it runs, to keep `--help` quick."""
