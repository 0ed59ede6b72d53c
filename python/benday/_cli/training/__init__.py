"""The one loop that every job trains in, and what it writes."""
