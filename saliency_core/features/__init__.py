"""What is measured of each region."""
