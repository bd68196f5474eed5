"""The `ope-beam` command. `process` starts it, `arguments` parses it, and `main` runs it."""
