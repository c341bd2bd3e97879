"""The `rcod` command: parse, call the library, print."""
