"""The four kinds of worker. Each wires the logic of the lower packages to Redis."""
