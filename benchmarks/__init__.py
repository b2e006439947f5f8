"""Time regresso beside the installed peers: `python -m benchmarks --help`."""
