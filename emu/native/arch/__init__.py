"""Instruction sets, and the unicorn processor that runs them."""
