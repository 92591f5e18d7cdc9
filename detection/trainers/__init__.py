"""One run, by our loop or another library's."""
