"""Runs bloomgauge and its peers side by side. Start it with scripts/bench."""
