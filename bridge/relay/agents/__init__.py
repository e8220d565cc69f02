"""Who exists, who may do what, and who is connected."""
