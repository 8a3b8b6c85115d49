"""What is measured of a round, and the judge."""
