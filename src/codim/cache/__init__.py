"""What is cached and how it is named: digests, what a job read, the files that codim owns, and HDF5."""
