"""raydali's iterator for each training framework. Each module imports only its own framework."""
