"""Tables of Arrow's types: Parquet files, Arrow files and Hugging Face datasets."""
