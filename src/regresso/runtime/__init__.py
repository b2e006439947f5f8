"""Where work runs: threads, compiled loops, devices, mapped files, parts and clusters."""
