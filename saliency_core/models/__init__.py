"""The methods, their recipes, their training and their files."""
