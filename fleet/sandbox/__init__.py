"""Plans what a worker may see and touch, and the proofs that its sandbox does so."""
