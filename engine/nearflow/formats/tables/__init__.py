"""Files with named columns: CSV, TSV and Parquet."""
