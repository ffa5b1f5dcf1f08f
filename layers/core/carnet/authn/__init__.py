"""Authentication: platform tokens and their keys, agents' proofs, and operators."""
