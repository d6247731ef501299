"""The processes of a job: ranks, how they are launched, and Dask workers."""
