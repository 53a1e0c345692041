"""What lives in Redis: the layout, the commit protocol and the embedded server."""
