"""Reading of series from pasted text, CSV files and workbooks."""
