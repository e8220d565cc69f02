"""The operations and the rules of an ask's life. Every door leads here."""
