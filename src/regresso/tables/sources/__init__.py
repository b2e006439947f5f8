"""Opening files and frames, and reading them whole or in parts."""
