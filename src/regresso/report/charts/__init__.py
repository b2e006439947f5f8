"""Every chart, described once for both the page and `Model.plot`."""
