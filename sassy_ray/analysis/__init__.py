"""Statistics, tables, figures and the report, from Parquet alone. No torch, no Ray."""
