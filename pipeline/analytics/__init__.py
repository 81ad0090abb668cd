"""From tracks to answers: crossings, visits and their totals."""
