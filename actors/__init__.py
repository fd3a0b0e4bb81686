"""Gets batches from where they are computed to the trainer. All of raydali's Ray code is here."""
