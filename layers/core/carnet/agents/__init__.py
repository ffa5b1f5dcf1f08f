"""Attested agents: who may become one, and what one may fetch or report."""
