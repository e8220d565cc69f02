"""What travels between agents and the bridge: frames, addresses, operations. No I/O."""
