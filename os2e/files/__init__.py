"""Files on disk and in S3: reading, writing whole, and telling their content."""
