"""Any supported folder becomes one in-memory index."""
