"""The process that runs functions for a server. `runtime/python` starts it, and describes the protocol."""
