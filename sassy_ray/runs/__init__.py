"""The run folder: its manifest, trial records, lease and Parquet files. No torch, no Ray."""
