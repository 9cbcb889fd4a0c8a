"""The Python side of the program: it answers requests about what the plug-ins declare."""
