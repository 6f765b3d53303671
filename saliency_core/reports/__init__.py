"""HTML, tables and charts."""
