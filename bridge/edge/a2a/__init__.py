"""Every agent as an A2A server. Only `door` and `endpoints` can be imported without the `a2a` extra."""
