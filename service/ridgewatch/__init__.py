"""Pages only for the latency and cost that the requests do not explain."""
