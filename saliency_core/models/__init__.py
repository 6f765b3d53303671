"""The methods, and their files."""
