"""Reads runs from sweep folders, and from tables that other tools wrote."""
