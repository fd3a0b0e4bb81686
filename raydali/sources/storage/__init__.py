"""Where bytes are kept and how they are fetched: locations, stores and the disk cache."""
