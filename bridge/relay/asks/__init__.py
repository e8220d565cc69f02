"""The life of an ask: accept, store, dispatch, end."""
