"""This machine as an hmz environment: processes, files and the permission fence."""
