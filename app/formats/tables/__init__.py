"""Reading of CSV files, workbooks and archives."""
