"""One client for each kind of store. Each makes a request once, and sorts its failures."""
