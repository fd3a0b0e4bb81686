"""The trainer's side: the iterator, its cursor, the ranks, delivery and statistics."""
