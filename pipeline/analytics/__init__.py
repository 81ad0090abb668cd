"""Turns tracks into counts: line crossings, zone visits, and their totals over time. It does no I/O."""
