"""The languages: one generating process in each file or folder."""
