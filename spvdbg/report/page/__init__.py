"""The parts of the HTML page: its pictures, tables and listings."""
