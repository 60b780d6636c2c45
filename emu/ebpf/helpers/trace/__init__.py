"""Helpers for tasks, kernel memory and text."""
