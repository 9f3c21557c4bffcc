"""Read printed tracebacks: `scanner` finds them, `grammar` parses them, `read` rebuilds them."""
