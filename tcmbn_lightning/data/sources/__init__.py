"""The paper's data sets. Each maps its raw files to the plain events table."""
