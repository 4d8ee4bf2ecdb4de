"""Is this speed normal, and is this answer right? Profiles, checks against the reference, and their reports."""
