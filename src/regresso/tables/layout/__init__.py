"""Which rows of a sheet are its header, and which hold no data."""
