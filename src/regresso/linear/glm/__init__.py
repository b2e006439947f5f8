"""Linear fits under a likelihood family, with an elastic-net penalty or none."""
